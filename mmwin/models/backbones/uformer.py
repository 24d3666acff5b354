"""Uformer (Wang et al., CVPR 2022, arXiv:2106.03106)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmwin.errors import InvalidArgumentError, require_choice
from mmwin.models.backbones.arch_settings import (
    ArchSettings,
    resolve_arch_settings,
    validate_images,
)
from mmwin.models.backbones.base import BaseBackbone
from mmwin.models.layers.lewin import ConcatCrossBlock, CrossBlock, build_lewin_block
from mmwin.ops import Geometry
from mmwin.ops.attention import convolve_channels_last
from mmwin.registry import MODELS

# The depths are those of the four encoders, the bottleneck and the four decoders.
ARCHS = {
    "tiny": ArchSettings(16, (2,) * 9, (1,) * 9),
    "small": ArchSettings(32, (2,) * 9, (1,) * 9),
    "base": ArchSettings(32, (1, 2, 8, 8, 2, 8, 8, 2, 1), (1,) * 9),
}
DECODER_BLOCKS: dict[str, Callable[..., nn.Module]] = {
    "concat": build_lewin_block,
    "cross": CrossBlock,
    "concat_cross": ConcatCrossBlock,
}
LEVEL_COUNT, WINDOW_SIZE = 4, 8
TOTAL_STRIDE = 2**LEVEL_COUNT


@MODELS.register_module()
class Uformer(BaseBackbone):
    """A U-shaped network that maps NCHW images in [0, 1], of any size, to the same size.

    Args:
        arch: "tiny", "small" or "base". It supplies `embed_dims` and `depths` if not given.
        skip: How a decoder reads its encoder's feature map: "concat", "cross" or "concat_cross".
        modulator: Whether decoders have one; by default only "base", as in the released weights.
        shift_bottleneck: Set it for models trained on patches larger than 128. It cannot be
            inferred from the weights.
        in_channels: The channels of the input.
        out_channels: The channels of the output. If equal to `in_channels`, the network predicts a
            residual that is added to its input.
        embed_dims: The width of the first encoder, and of each attention head.
        depths: The number of blocks in the four encoders, the bottleneck and the four decoders.
        drop_path_rate: The stochastic depth at the bottleneck. It decreases to 0 at both ends.
        with_cp: Whether to save memory by activation checkpointing.
        init_cfg: `dict(type="Pretrained", checkpoint=...)`, which `init_weights()` loads.
    """

    family = "uformer"

    def __init__(
        self,
        arch: str = "tiny",
        *,
        skip: str = "concat",
        modulator: bool | None = None,
        shift_bottleneck: bool = False,
        in_channels: int = 3,
        out_channels: int = 3,
        embed_dims: int | None = None,
        depths: Sequence[int] | None = None,
        drop_path_rate: float = 0.1,
        with_cp: bool = False,
        init_cfg: Any = None,
    ) -> None:
        super().__init__(init_cfg)
        if depths is not None and len(depths) != 2 * LEVEL_COUNT + 1:
            raise InvalidArgumentError(
                f"`depths` must list 4 encoders, the bottleneck and 4 decoders, got {depths}."
            )
        settings = resolve_arch_settings(ARCHS, arch, embed_dims=embed_dims, depths=depths)
        decoder_block = DECODER_BLOCKS[require_choice("skip", skip, DECODER_BLOCKS)]
        modulator = arch == "base" if modulator is None else modulator
        self.in_channels, self.out_channels, self.skip = in_channels, out_channels, skip
        self.with_cp = with_cp
        self.function_settings = dict(shift_bottleneck=shift_bottleneck)
        # Padding in windows that extend past the feature map is masked.
        unshifted, shifted = (
            Geometry(WINDOW_SIZE, WINDOW_SIZE, shift_size, mask_padding=True)
            for shift_size in (0, WINDOW_SIZE // 2)
        )

        def build_stage(
            width: int,
            drop_probs: Sequence[float],
            build_block: Callable[..., nn.Module] = build_lewin_block,
            modulator: bool = False,
            shift: bool = True,
        ) -> nn.ModuleList:
            heads = width // settings.embed_dims
            return nn.ModuleList(
                build_block(
                    width, heads, shifted if shift and j % 2 else unshifted, modulator, drop_prob
                )
                for j, drop_prob in enumerate(drop_probs)
            )

        widths, depths = settings.widths[: LEVEL_COUNT + 1], settings.depths
        encoder_drop_probs = settings._replace(depths=depths[:LEVEL_COUNT]).get_drop_path_rates(
            drop_path_rate
        )
        decoder_drop_probs = settings._replace(depths=depths[:LEVEL_COUNT:-1]).get_drop_path_rates(
            drop_path_rate
        )

        self.input_proj = nn.Conv2d(in_channels, widths[0], 3, padding=1)
        self.encoders: Any = nn.ModuleList(
            build_stage(widths[i], encoder_drop_probs[i]) for i in range(LEVEL_COUNT)
        )
        self.downsamples = nn.ModuleList(nn.Conv2d(w, 2 * w, 4, 2, 1) for w in widths[:LEVEL_COUNT])
        width = widths[LEVEL_COUNT]
        self.bottleneck = build_stage(
            width, [drop_path_rate] * depths[LEVEL_COUNT], shift=shift_bottleneck
        )
        self.upsamples = nn.ModuleList()
        self.decoders: Any = nn.ModuleList()
        for i in reversed(range(LEVEL_COUNT)):
            self.upsamples.append(nn.ConvTranspose2d(width, widths[i], 2, stride=2))
            width = widths[i] * (2 if skip == "concat" else 1)
            self.decoders.append(
                build_stage(width, decoder_drop_probs[i][::-1], decoder_block, modulator)
            )
        self.output_proj = nn.Conv2d(width, out_channels, 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        validate_images(images, self.in_channels, self)
        height, width = images.shape[2:]
        bottom, right = (
            (n + TOTAL_STRIDE - 1) // TOTAL_STRIDE * TOTAL_STRIDE - n for n in (height, width)
        )
        x = F.pad(images, (0, right, 0, bottom), mode="replicate").permute(0, 2, 3, 1)
        x = F.leaky_relu(convolve_channels_last(self.input_proj, x))

        skips = []
        for blocks, downsample in zip(self.encoders, self.downsamples, strict=True):
            for block in blocks:
                x = self._run_layer(block, x)
            skips.append(x)
            x = convolve_channels_last(downsample, x)
        for block in self.bottleneck:
            x = self._run_layer(block, x)
        for blocks, upsample in zip(self.decoders, self.upsamples, strict=True):
            x, context = convolve_channels_last(upsample, x), [skips.pop()]
            if self.skip == "concat":
                x = torch.cat([x, context.pop()], -1)
            for block in blocks:
                x = self._run_layer(block, x, *context)

        out = convolve_channels_last(self.output_proj, x).permute(0, 3, 1, 2)
        out = F.pad(out, (0, -right, 0, -bottom)).contiguous()
        return images + out if self.in_channels == self.out_channels else out

    def get_block_strides(self) -> dict[nn.Module, int]:
        stages = enumerate([*self.encoders, self.bottleneck, *self.decoders])
        return {
            block: TOTAL_STRIDE >> abs(i - LEVEL_COUNT) for i, blocks in stages for block in blocks
        }

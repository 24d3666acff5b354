"""CSWin Transformer (Dong et al., CVPR 2022, arXiv:2107.00652)."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import Any

from torch import Tensor, nn

from mmwin.errors import InvalidArgumentError, require_choice
from mmwin.models.backbones.arch_settings import ArchSettings, resolve_arch_settings
from mmwin.models.backbones.hierarchical import HierarchicalBackbone, Stage
from mmwin.models.layers.attention import CrossShapedAttention
from mmwin.models.layers.block import MLP, Block, build_depthwise_conv
from mmwin.ops import Geometry
from mmwin.ops.attention import convolve_channels_last
from mmwin.registry import MODELS

ARCHS = {
    "tiny": ArchSettings(64, (1, 2, 21, 1), (2, 4, 8, 16)),
    "small": ArchSettings(64, (2, 4, 32, 2), (2, 4, 8, 16)),
    "base": ArchSettings(96, (2, 4, 32, 2), (4, 8, 16, 32)),
    # As in the released weights. The paper specifies 48 heads in the last stage.
    "large": ArchSettings(144, (2, 4, 32, 2), (6, 12, 24, 24)),
}
REGIONS: dict[str, Callable[[int], Geometry]] = {
    "vertical": lambda stripe: Geometry(None, stripe, centered=True),
    "horizontal": lambda stripe: Geometry(stripe, None, centered=True),
    "window": lambda _: Geometry(7, 7, centered=True),
    "global": lambda _: Geometry(),
}
POSITION_ENCODINGS = "lepe", "none", "absolute", "relative", "conditional", "conditional_per_block"
#: The side of the first stage's feature map for a 224×224 image. It sizes the position tables.
PRETRAIN_MAP_SIZE = 56


class ConvEmbedding(nn.Module):
    """A strided convolution and a LayerNorm, used as the stem and for downsampling."""

    def __init__(self, in_channels: int, channels: int, kernel: int, stride: int, pad: int) -> None:
        super().__init__()
        self.projection = nn.Conv2d(in_channels, channels, kernel, stride, pad)
        self.norm = nn.LayerNorm(channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(convolve_channels_last(self.projection, x))


class ConditionalStage(Stage):
    """A stage that first adds a depthwise convolution of its input, as a position encoding."""

    def __init__(
        self, blocks: Sequence[nn.Module], downsample: nn.Module | None, width: int
    ) -> None:
        super().__init__(blocks, downsample)
        self.position = build_depthwise_conv(width)

    def forward(self, x: Tensor, with_cp: bool = False) -> Tensor:
        return super().forward(x + convolve_channels_last(self.position, x), with_cp)


class PerBlockConditionalStage(Stage):
    """A stage that adds a depthwise convolution of each block's input to that input."""

    def __init__(
        self, blocks: Sequence[nn.Module], downsample: nn.Module | None, width: int
    ) -> None:
        super().__init__(blocks, downsample)
        self.positions = nn.ModuleList(build_depthwise_conv(width) for _ in blocks)

    def forward(self, x: Tensor, with_cp: bool = False) -> Tensor:
        for position, block in zip(self.positions, self.blocks, strict=True):
            x = self.run_block(block, x + convolve_channels_last(position, x), with_cp)
        return x


@MODELS.register_module()
class CSWinTransformer(HierarchicalBackbone):
    """CSWin for any image size. The last stage attends globally, whatever its stripe width.

    Args:
        arch: "tiny", "small", "base" or "large". It supplies whichever of the next three is not
            given.
        embed_dims: The width of the first stage. Each further stage doubles it.
        depths: The number of blocks in each stage.
        num_heads: The number of attention heads in each stage.
        stripe_widths: The width of the stripes in each stage, in tokens.
        in_channels: The channels of an image.
        out_indices: The stages whose feature maps are returned.
        frozen_stages: If 0 or more, freezes the stem and that many stages with their output norms.
        with_cp: Whether to save memory by activation checkpointing.
        drop_path_rate: The stochastic depth of the last block. It increases linearly from 0.
        init_cfg: `dict(type="Pretrained", checkpoint=...)`, which `init_weights()` loads.
        regions: What the branches of a block attend to: "vertical", "horizontal", "window" (7×7)
            or "global". With fewer heads than regions, successive blocks cycle through them.
        sequential: Whether blocks cycle through the regions, one per block, for any head count.
        position: The position encoding: "lepe", "none", "absolute", "relative" (a bias on the
            attention logits), "conditional" (before each stage) or "conditional_per_block".
    """

    family = "cswin"

    def __init__(
        self,
        arch: str = "tiny",
        *,
        embed_dims: int | None = None,
        depths: Sequence[int] | None = None,
        num_heads: Sequence[int] | None = None,
        stripe_widths: Sequence[int] = (1, 2, 7, 7),
        in_channels: int = 3,
        out_indices: int | Sequence[int] = (0, 1, 2, 3),
        frozen_stages: int = -1,
        with_cp: bool = False,
        drop_path_rate: float = 0.1,
        init_cfg: Any = None,
        regions: Sequence[str] = ("vertical", "horizontal"),
        sequential: bool = False,
        position: str = "lepe",
    ) -> None:
        settings = resolve_arch_settings(
            ARCHS, arch, embed_dims=embed_dims, depths=depths, num_heads=num_heads
        )
        require_choice("position", position, POSITION_ENCODINGS)
        for name in regions:
            require_choice("regions", name, REGIONS)
        if len(stripe_widths) < len(settings.depths) - 1 or min(stripe_widths) < 1:
            raise InvalidArgumentError(
                f"`stripe_widths` must have a positive width for each stage, got {stripe_widths}."
            )

        def get_geometries(stage: int, index: int) -> list[Geometry]:
            if stage + 1 == len(settings.depths):
                return [Geometry()]
            branch_count = 1 if sequential else min(len(regions), settings.num_heads[stage])
            names = (
                regions[(index * branch_count + k) % len(regions)] for k in range(branch_count)
            )
            return [REGIONS[name](stripe_widths[stage]) for name in names]

        def build_block(stage: int, index: int, drop_path: float) -> Block:
            width, heads = settings.widths[stage], settings.num_heads[stage]
            attn = CrossShapedAttention(
                width,
                heads,
                get_geometries(stage, index),
                lepe=position == "lepe",
                bias_map_size=ceil(PRETRAIN_MAP_SIZE / 2**stage)
                if position == "relative"
                else None,
            )
            return Block(width, attn, MLP(width, 4 * width, nn.GELU()), drop_path)

        stages: list[Stage] = []
        for i, drop_probs in enumerate(settings.get_drop_path_rates(drop_path_rate)):
            width, is_last = settings.widths[i], i + 1 == len(settings.depths)
            blocks = [build_block(i, j, drop_prob) for j, drop_prob in enumerate(drop_probs)]
            downsample = (
                None if is_last else ConvEmbedding(width, 2 * width, kernel=3, stride=2, pad=1)
            )
            if position == "conditional":
                stages.append(ConditionalStage(blocks, downsample, width))
            elif position == "conditional_per_block":
                stages.append(PerBlockConditionalStage(blocks, downsample, width))
            else:
                stages.append(Stage(blocks, downsample))

        super().__init__(
            settings,
            ConvEmbedding(in_channels, settings.embed_dims, kernel=7, stride=4, pad=2),
            stages,
            strides=[4] + [2] * len(stages),
            in_channels=in_channels,
            out_indices=out_indices,
            frozen_stages=frozen_stages,
            with_cp=with_cp,
            init_cfg=init_cfg,
            pretrain_grid=(PRETRAIN_MAP_SIZE, PRETRAIN_MAP_SIZE)
            if position == "absolute"
            else None,
        )
        self.function_settings = dict(
            stripe_widths=list(stripe_widths[: len(stages) - 1]),
            num_heads=list(settings.num_heads),
            regions=list(regions),
            sequential=sequential,
        )

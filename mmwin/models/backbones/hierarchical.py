"""The base class of Swin and CSWin: each stage halves the resolution and doubles the width."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from operator import mul
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmwin.errors import InvalidArgumentError
from mmwin.models.backbones.arch_settings import ArchSettings, validate_images
from mmwin.models.backbones.base import BaseBackbone
from mmwin.ops import fused


class Stage(nn.Module):
    """The `blocks` at one resolution, and the `downsample` layer that precedes the next stage."""

    def __init__(self, blocks: Sequence[nn.Module], downsample: nn.Module | None) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)
        self.downsample = downsample

    def forward(self, x: Tensor, with_cp: bool = False) -> Tensor:
        for block in self.blocks:
            x = self.run_block(block, x, with_cp)
        return x

    def get_blocks(self) -> list[nn.Module]:
        """Return every block of the stage, in the order of execution."""
        return list(self.blocks)

    @staticmethod
    def run_block(block: nn.Module, x: Tensor, with_cp: bool) -> Tensor:
        return fused.checkpoint(block, x) if with_cp else block(x)


class HierarchicalBackbone(BaseBackbone):
    """Maps NCHW images to one normalized NCHW feature map for each stage in `out_indices`.

    `num_features` lists the channels of all stages, and `out_channels` those of the outputs.

    Args:
        settings: The widths and depths of the stages.
        patch_embed: The stem, from `(B, H, W, in_channels)` to the first stage's feature map.
        stages: The stages.
        strides: The factor by which the stem and each downsampling layer reduce the resolution.
        pretrain_grid: The size of an absolute position embedding, if there is one.
        drop_rate: The dropout after the stem.
        norm: Builds an output's norm layer from its channel count.

    The other arguments are those of `SwinTransformer`.
    """

    #: Whether outputs may stay channels-last. mmwin's R-CNNs set it during their own calls.
    channels_last = False

    def __init__(
        self,
        settings: ArchSettings,
        patch_embed: nn.Module,
        stages: Sequence[Stage],
        *,
        strides: Sequence[int],
        in_channels: int,
        out_indices: int | Sequence[int],
        frozen_stages: int,
        with_cp: bool,
        init_cfg: Any,
        pretrain_grid: tuple[int, int] | None = None,
        drop_rate: float = 0.0,
        norm: Callable[[int], nn.Module] = nn.LayerNorm,
    ) -> None:
        super().__init__(init_cfg)
        stage_count = len(stages)
        indices = [out_indices] if isinstance(out_indices, int) else list(out_indices)
        if (
            not indices
            or not all(-stage_count <= i < stage_count for i in indices)
            or frozen_stages > stage_count
        ):
            raise InvalidArgumentError(
                f"{type(self).__name__} has {stage_count} stages, so `out_indices` must be from "
                f"0 to {stage_count - 1} and `frozen_stages` at most {stage_count}, "
                f"got {out_indices=} and {frozen_stages=}."
            )
        self.in_channels, self.frozen_stages, self.with_cp = in_channels, frozen_stages, with_cp
        self.depths, self.num_features = tuple(settings.depths), settings.widths
        self.strides = tuple(accumulate(strides[:stage_count], mul))
        self.out_indices = tuple(sorted({i % stage_count for i in indices}))
        self.out_channels = [self.num_features[i] for i in self.out_indices]

        self.patch_embed, self.pretrain_grid = patch_embed, pretrain_grid
        if pretrain_grid:
            token_count = pretrain_grid[0] * pretrain_grid[1]
            self.absolute_pos_embed = nn.Parameter(torch.zeros(1, token_count, settings.embed_dims))
        self.drop_after_pos = nn.Dropout(drop_rate)
        self.stages: Any = nn.ModuleList(stages)
        for i in self.out_indices:
            self.add_module(f"norm{i}", norm(self.num_features[i]))

        # Freeze here, not in `train`: DistributedDataParallel collects the parameters earlier.
        for module in self._get_frozen_modules():
            module.requires_grad_(False)
        if pretrain_grid and frozen_stages >= 0:
            self.absolute_pos_embed.requires_grad_(False)
        self.train()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        validate_images(images, self.in_channels, self)
        x = self._run_layer(self.patch_embed, images.permute(0, 2, 3, 1))
        if self.pretrain_grid:
            x = x + self._resize_pos_embed(x.shape[1], x.shape[2])
        x = self.drop_after_pos(x)

        outs, last_stage = [], self.out_indices[-1]
        for i, stage in enumerate(self.stages[: last_stage + 1]):
            x = out = stage(x, self.with_cp)
            if i < last_stage:
                x = self._run_layer(stage.downsample, out)
            if i in self.out_indices:
                outs.append(self._convert_to_nchw(getattr(self, f"norm{i}")(out)))
            del out  # the largest tensor that the next stage does not need
        return tuple(outs)

    def _convert_to_nchw(self, x: Tensor) -> Tensor:
        x = x.permute(0, 3, 1, 2)
        return x if self.channels_last and not self._forward_hooks else x.contiguous()

    def _resize_pos_embed(self, height: int, width: int) -> Tensor:
        grid = self.absolute_pos_embed.unflatten(1, self.pretrain_grid).permute(0, 3, 1, 2)
        return F.interpolate(grid, (height, width), mode="bicubic").permute(0, 2, 3, 1)

    def _get_frozen_modules(self) -> list[nn.Module]:
        """Return the modules that do not train: frozen stages, and those after the last output."""
        frozen, last_stage = self.frozen_stages, self.out_indices[-1]
        modules = [self.stages[last_stage].downsample, *self.stages[last_stage + 1 :]]
        if frozen >= 0:
            modules += [self.patch_embed, self.drop_after_pos, *self.stages[:frozen]]
            modules += [getattr(self, f"norm{i}") for i in self.out_indices if i < frozen]
        return [module for module in modules if module is not None]

    def train(self, mode: bool = True) -> "HierarchicalBackbone":
        super().train(mode)
        for module in self._get_frozen_modules():
            module.eval()
        return self

    def get_block_strides(self) -> dict[nn.Module, int]:
        return {
            block: stride
            for stage, stride in zip(self.stages, self.strides, strict=True)
            for block in stage.get_blocks()
        }

    def get_layer_depth(self, param_name: str, prefix: str = "") -> tuple[int, int]:
        """Return a parameter's depth and the depth count, for layer-wise learning rate decay.

        The stem has depth 0, and the blocks follow. Output norms, Swin's final global block and
        all parameters outside `prefix` have the maximum depth.
        """
        depth_count = sum(self.depths) + 2
        has_prefix = param_name.startswith(prefix)
        match param_name.removeprefix(prefix).split(".") if has_prefix else []:
            case ["patch_embed" | "absolute_pos_embed", *_]:
                return 0, depth_count
            case ["stages", stage, "blocks" | "positions", block, *_]:
                return sum(self.depths[: int(stage)]) + int(block) + 1, depth_count
            case ["stages", stage, name, *_] if name != "global_block":
                return sum(self.depths[: int(stage) + 1]), depth_count
        return depth_count - 1, depth_count

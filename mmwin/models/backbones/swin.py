"""Swin Transformer (Liu et al., ICCV 2021, arXiv:2103.14030)."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from mmcv.cnn import build_activation_layer, build_norm_layer
from torch import Tensor, nn

from mmwin.errors import InvalidArgumentError
from mmwin.models.backbones.arch_settings import ArchSettings, resolve_arch_settings
from mmwin.models.backbones.hierarchical import HierarchicalBackbone, Stage
from mmwin.models.backbones.mmpretrain_arguments import accept_mmpretrain_arguments
from mmwin.models.layers.attention import WindowAttention
from mmwin.models.layers.block import MLP, Block
from mmwin.ops import Geometry
from mmwin.ops.attention import convolve_channels_last
from mmwin.ops.backend import is_tracing
from mmwin.ops.cpu.layers import use_cpu_ops
from mmwin.registry import MODELS

ARCHS = {
    "tiny": ArchSettings(96, (2, 2, 6, 2), (3, 6, 12, 24)),
    "small": ArchSettings(96, (2, 2, 18, 2), (3, 6, 12, 24)),
    "base": ArchSettings(128, (2, 2, 18, 2), (4, 8, 16, 32)),
    "large": ArchSettings(192, (2, 2, 18, 2), (6, 12, 24, 48)),
}


def pad_to_stride(x: Tensor, kernel: int, stride: int) -> Tensor:
    """Zero-pad the bottom and right of `(B, H, W, C)`, so that a strided kernel covers it."""
    bottom, right = (
        (n + stride - 1) // stride * stride + kernel - stride - n for n in x.shape[1:3]
    )
    return F.pad(x, (0, 0, 0, right, 0, bottom)) if is_tracing() or bottom or right else x


class PatchEmbedding(nn.Module):
    """Projects each `patch_size` × `patch_size` patch to `channels`, then applies `norm`."""

    def __init__(self, in_channels: int, channels: int, patch_size: int, norm: nn.Module) -> None:
        super().__init__()
        self.patch_size = patch_size
        self.projection = nn.Conv2d(in_channels, channels, patch_size, stride=patch_size)
        self.norm = norm

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(
            convolve_channels_last(
                self.projection, pad_to_stride(x, self.patch_size, self.patch_size)
            )
        )


class PatchMerging(nn.Module):
    """Concatenates 2×2 tokens every `stride`, applies `norm`, and projects to 2 × `channels`."""

    def __init__(self, channels: int, stride: int, norm: nn.Module) -> None:
        super().__init__()
        self.stride = stride
        self.norm = norm
        self.reduction = nn.Linear(4 * channels, 2 * channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = pad_to_stride(x, 2, self.stride)
        # Both give (B, H', W', 4C) in OpenMMLab's order: channel, then row, then column.
        if self.stride == 2:
            cells = convolve_channels_last(nn.PixelUnshuffle(2), x)
        else:
            cells = x.unfold(1, 2, self.stride).unfold(2, 2, self.stride).flatten(3)
        with use_cpu_ops(cells):
            return self.reduction(self.norm(cells))


class GlobalAttentionStage(Stage):
    """A last stage that ends with `global_block`, which pretrained classifiers do not have."""

    def __init__(self, blocks: Sequence[nn.Module], global_block: nn.Module) -> None:
        super().__init__(blocks, None)
        self.global_block = global_block

    def forward(self, x: Tensor, with_cp: bool = False) -> Tensor:
        return self.run_block(self.global_block, super().forward(x, with_cp), with_cp)

    def get_blocks(self) -> list[nn.Module]:
        return [*self.blocks, self.global_block]


@MODELS.register_module()
class SwinTransformer(HierarchicalBackbone):
    """Swin, with the arguments, parameter names and outputs of mmdet's and mmseg's.

    Args:
        pretrain_img_size: The image size that sets the grid of `use_abs_pos_embed`.
        in_channels: The channels of an image.
        embed_dims: The width of the first stage. Each further stage doubles it.
        patch_size: The side of the patch that becomes one token.
        window_size: The side of a window, in tokens.
        mlp_ratio: The hidden width of the feed-forward network, as a multiple of the stage's.
        depths: The number of blocks in each stage.
        num_heads: The number of attention heads in each stage.
        strides: The stride of the stem, and of the downsampling before each later stage.
        out_indices: The stages whose feature maps are returned.
        qkv_bias: Whether queries, keys and values get a bias.
        qk_scale: The scale of the attention logits; by default `head_dims ** -0.5`.
        patch_norm: Whether the stem and the downsampling layers have a norm.
        drop_rate: The dropout after the stem and after each linear layer except `qkv`.
        attn_drop_rate: The dropout on the attention weights.
        drop_path_rate: The stochastic depth of the last block. It increases linearly from 0.
        use_abs_pos_embed: Whether to add a learned absolute position embedding.
        act_cfg: The activation of the feed-forward network; by default GELU.
        norm_cfg: The norm layers; by default LayerNorm.
        with_cp: Whether to save memory by activation checkpointing.
        pretrained: A checkpoint to start from, in place of `init_cfg`.
        convert_weights: Ignored: a checkpoint's format is always detected and converted.
        frozen_stages: If 0 or more, freezes the stem and that many stages with their output norms.
        init_cfg: `dict(type="Pretrained", checkpoint=...)`, which `init_weights()` loads.
        arch: "tiny", "small", "base" or "large". It supplies whichever of `embed_dims`, `depths`
            and `num_heads` is not given.
        pad_small_map: If False, a map with a side within one window is not shifted. In an
            MMPretrain model the default is False, and `out_indices` defaults to the last stage.
        shift: Whether every other block shifts its windows.
        relative_position_bias: Whether attention has the relative position bias.
        final_global_attention: Whether the last stage ends with an extra block that attends over
            the entire feature map, without a position bias, as in the paper's HTC++.
    """

    family = "swin"

    @accept_mmpretrain_arguments
    def __init__(
        self,
        pretrain_img_size: int | Sequence[int] = 224,
        in_channels: int = 3,
        embed_dims: int | None = None,
        patch_size: int = 4,
        window_size: int = 7,
        mlp_ratio: float = 4,
        depths: Sequence[int] | None = None,
        num_heads: Sequence[int] | None = None,
        strides: Sequence[int] = (4, 2, 2, 2),
        out_indices: int | Sequence[int] = (0, 1, 2, 3),
        qkv_bias: bool = True,
        qk_scale: float | None = None,
        patch_norm: bool = True,
        drop_rate: float = 0.0,
        attn_drop_rate: float = 0.0,
        drop_path_rate: float = 0.1,
        use_abs_pos_embed: bool = False,
        act_cfg: dict[str, Any] | None = None,
        norm_cfg: dict[str, Any] | None = None,
        with_cp: bool = False,
        pretrained: str | None = None,
        convert_weights: bool = False,
        frozen_stages: int = -1,
        init_cfg: Any = None,
        *,
        arch: str = "tiny",
        pad_small_map: bool = True,
        shift: bool = True,
        relative_position_bias: bool = True,
        final_global_attention: bool = False,
    ) -> None:
        settings = resolve_arch_settings(
            ARCHS, arch, embed_dims=embed_dims, depths=depths, num_heads=num_heads
        )
        if strides[0] != patch_size:
            raise InvalidArgumentError(f"`strides` must begin with {patch_size=}, got {strides}.")
        if pretrained and init_cfg:
            raise InvalidArgumentError(
                "`pretrained` and `init_cfg` are both set. Remove one of them."
            )

        def build_norm(channels: int) -> nn.Module:
            return build_norm_layer(norm_cfg or {"type": "LN"}, channels)[1]

        def build_patch_norm(channels: int) -> nn.Module:
            return build_norm(channels) if patch_norm else nn.Identity()

        def get_geometry(index: int) -> Geometry:
            shift_size = window_size // 2 if shift and index % 2 else 0
            return Geometry(window_size, window_size, shift_size, shift_small_map=pad_small_map)

        def build_block(width: int, heads: int, geometry: Geometry, drop_path: float) -> Block:
            attention = WindowAttention(
                width,
                heads,
                geometry,
                qkv_bias=qkv_bias,
                scale=qk_scale,
                position_bias=relative_position_bias and not geometry.is_global,
                attn_drop=attn_drop_rate,
                drop=drop_rate,
            )
            attn = nn.Sequential(OrderedDict(w_msa=attention))  # for upstream's parameter names
            act = build_activation_layer(act_cfg or {"type": "GELU"})
            ffn = MLP(width, int(mlp_ratio * width), act, drop_rate)
            return Block(width, attn, ffn, drop_path, build_norm)

        stages: list[Stage] = []
        for i, drop_probs in enumerate(settings.get_drop_path_rates(drop_path_rate)):
            width, is_last = settings.widths[i], i + 1 == len(settings.depths)
            blocks = [
                build_block(width, settings.num_heads[i], get_geometry(j), drop_prob)
                for j, drop_prob in enumerate(drop_probs)
            ]
            if not is_last:
                downsample = PatchMerging(width, strides[i + 1], build_patch_norm(4 * width))
                stages.append(Stage(blocks, downsample))
            elif final_global_attention:
                global_block = build_block(width, settings.num_heads[i], Geometry(), drop_path_rate)
                stages.append(GlobalAttentionStage(blocks, global_block))
            else:
                stages.append(Stage(blocks, None))

        sides = [pretrain_img_size] if isinstance(pretrain_img_size, int) else pretrain_img_size
        grid = sides[0] // patch_size, sides[-1] // patch_size
        super().__init__(
            settings,
            PatchEmbedding(
                in_channels, settings.embed_dims, patch_size, build_patch_norm(settings.embed_dims)
            ),
            stages,
            strides=strides,
            in_channels=in_channels,
            out_indices=out_indices,
            frozen_stages=frozen_stages,
            with_cp=with_cp,
            init_cfg={"type": "Pretrained", "checkpoint": pretrained} if pretrained else init_cfg,
            pretrain_grid=grid if use_abs_pos_embed else None,
            drop_rate=drop_rate,
            norm=build_norm,
        )
        self.function_settings = dict(
            shift=shift,
            pad_small_map=pad_small_map,
            qk_scale=qk_scale,
            strides=list(strides),
            act_cfg=dict(act_cfg or {"type": "GELU"}),
        )

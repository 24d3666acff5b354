"""Uformer's LeWin block, and its two variants that attend to the encoder's feature map `skip`.

All take `channels`, `heads`, the window `geometry`, whether to learn a `modulator`, and the
`drop_path` probability. `x` and `skip` are `(B, H, W, C)`.
"""

from typing import Any

import torch
from torch import Tensor, nn

from mmwin.models.layers.attention import WindowAttention
from mmwin.models.layers.block import Block, LeFF
from mmwin.ops import Geometry
from mmwin.ops.attention import window_partition, window_reverse


def build_lewin_block(
    channels: int, heads: int, geometry: Geometry, modulator: bool, drop_path: float
) -> Block:
    attn = WindowAttention(channels, heads, geometry, modulator=modulator)
    return Block(channels, attn, LeFF(channels), drop_path)


class JointAttention(WindowAttention):
    """Each window attends to itself and to the same window of the encoder's feature map."""

    def __init__(self, channels: int, heads: int, geometry: Geometry, modulator: bool) -> None:
        super().__init__(channels, heads, geometry, modulator=modulator)
        self.kv = nn.Linear(channels, 2 * channels)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:  # type: ignore[override]
        q, k, v = self.qkv(self.partition_windows(x)).chunk(3, -1)
        skip_k, skip_v = self.kv(window_partition(skip, self.geometry)).chunk(2, -1)
        return self.attend(q, torch.cat([k, skip_k], 1), torch.cat([v, skip_v], 1), x)

    def get_bias_and_mask(self, x: Tensor) -> tuple[Tensor | None, Tensor | None]:
        bias, mask = (
            t if t is None else torch.cat([t, t], -1) for t in super().get_bias_and_mask(x)
        )
        return bias, mask


class CrossAttention(WindowAttention):
    """Each window attends to the same window of the encoder's feature map."""

    def __init__(self, channels: int, heads: int, geometry: Geometry) -> None:
        super().__init__(channels, heads, geometry)
        del self.qkv
        self.q, self.kv = nn.Linear(channels, channels), nn.Linear(channels, 2 * channels)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:  # type: ignore[override]
        k, v = self.kv(window_partition(skip, self.geometry)).chunk(2, -1)
        return self.attend(self.q(self.partition_windows(x)), k, v, x)


class SkipBlock(Block):
    """A decoder block that also takes the encoder's feature map."""

    def drop_windows(self, update: Tensor) -> Tensor:
        """Apply drop path per window instead of per image, as the original implementation does."""
        if not self.training:
            return update
        geometry: Any = self.attn.geometry
        windows = self.drop_path(window_partition(update, geometry)[:, None])[:, 0]
        return window_reverse(windows, geometry, *update.shape[1:3])


class ConcatCrossBlock(SkipBlock):
    def __init__(
        self, channels: int, heads: int, geometry: Geometry, modulator: bool, drop_path: float
    ) -> None:
        attn = JointAttention(channels, heads, geometry, modulator)
        super().__init__(channels, attn, LeFF(channels), drop_path)
        self.norm_kv = nn.LayerNorm(channels)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:  # type: ignore[override]
        x = x + self.drop_windows(self.attn(self.norm1(x), self.norm_kv(skip)))
        return x + self.drop_path(self.ffn(self.norm2(x)))


class CrossBlock(SkipBlock):
    def __init__(
        self, channels: int, heads: int, geometry: Geometry, modulator: bool, drop_path: float
    ) -> None:
        attn = WindowAttention(channels, heads, geometry, modulator=modulator)
        super().__init__(channels, attn, LeFF(channels), drop_path)
        self.norm_q, self.norm_kv = nn.LayerNorm(channels), nn.LayerNorm(channels)
        self.cross_attn = CrossAttention(channels, heads, geometry)

    def forward(self, x: Tensor, skip: Tensor) -> Tensor:  # type: ignore[override]
        x = x + self.drop_windows(self.attn(self.norm1(x)))
        x = x + self.drop_windows(self.cross_attn(self.norm_q(x), self.norm_kv(skip)))
        return x + self.drop_path(self.ffn(self.norm2(x)))

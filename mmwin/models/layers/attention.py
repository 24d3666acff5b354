"""The attention layers of Swin, Uformer and CSWin. Each takes and returns `(B, H, W, C)`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmwin.errors import InvalidArgumentError
from mmwin.models.layers.block import build_depthwise_conv
from mmwin.models.layers.position_bias import ClippedPositionBias
from mmwin.ops import Geometry, fused
from mmwin.ops.attention import (
    build_window_mask,
    compute_attention,
    convolve_windows,
    get_relative_position_bias,
    window_partition,
    window_reverse,
)


class Attention(nn.Module):
    """Base class of multi-head window attention. A hook on `softmax` receives the weights."""

    def __init__(self, heads: int, attn_drop: float = 0.0) -> None:
        super().__init__()
        self.heads = heads
        self.softmax, self.attn_drop = nn.Softmax(-1), nn.Dropout(attn_drop)

    def get_softmax(self) -> Callable[[Tensor], Tensor] | None:
        """Return the function from logits to weights, or None to use PyTorch's fused attention."""
        if fused.can_compile_to_sdpa(self.softmax, self.attn_drop):
            return None
        return lambda logits: self.attn_drop(self.softmax(logits))


class WindowAttention(Attention):
    """Attention within windows, with a learned bias for each relative position.

    Args:
        channels: The number of input and output channels.
        heads: The number of attention heads.
        geometry: The window size and shift. `position_bias` and `modulator` need a fixed size.
        qkv_bias: Whether the `qkv` projection has a bias.
        scale: The logit scale; defaults to `head_dim ** -0.5`.
        position_bias: Whether to learn the relative position bias.
        modulator: Whether to add a learned vector for each position in the window, as Uformer does.
        attn_drop: The dropout probability of the attention weights.
        drop: The dropout probability of the output.
    """

    def __init__(
        self,
        channels: int,
        heads: int,
        geometry: Geometry,
        *,
        qkv_bias: bool = True,
        scale: float | None = None,
        position_bias: bool = True,
        modulator: bool = False,
        attn_drop: float = 0.0,
        drop: float = 0.0,
    ) -> None:
        super().__init__(heads, attn_drop)
        height, width = geometry.height or 1, geometry.width or 1
        assert (geometry.height and geometry.width) or not (position_bias or modulator)
        self.geometry, self.scale = geometry, scale or (channels // heads) ** -0.5
        table = torch.zeros((2 * height - 1) * (2 * width - 1), heads)
        self.relative_position_bias_table = nn.Parameter(table) if position_bias else None
        self.modulator = nn.Parameter(torch.zeros(height * width, channels)) if modulator else None
        self.qkv = nn.Linear(channels, 3 * channels, bias=qkv_bias)
        self.proj = nn.Linear(channels, channels)
        self.proj_drop = nn.Dropout(drop)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.partition_windows(x)).chunk(3, -1)
        return self.attend(q, k, v, x)

    def partition_windows(self, x: Tensor) -> Tensor:
        windows = window_partition(x, self.geometry)
        return windows if self.modulator is None else windows + self.modulator

    def attend(self, q: Tensor, k: Tensor, v: Tensor, x: Tensor) -> Tensor:
        """Attend with the `(B * windows, N, C)` projections of `x`, and return `(B, H, W, C)`."""
        out = compute_attention(
            q, k, v, self.heads, self.scale, *self.get_bias_and_mask(x), self.get_softmax()
        )
        return window_reverse(self.proj_drop(self.proj(out)), self.geometry, *x.shape[1:3])

    def get_bias_and_mask(self, x: Tensor) -> tuple[Tensor | None, Tensor | None]:
        table = self.relative_position_bias_table
        bias = None if table is None else get_relative_position_bias(table, self.geometry)
        return bias, build_window_mask(x, self.geometry)

    def extra_repr(self) -> str:
        return f"heads={self.heads}, {self.geometry}"


class CrossShapedAttention(Attention):
    """CSWin's attention: the heads are split evenly into groups, each with its own stripes.

    Args:
        channels: The number of input and output channels.
        heads: The number of attention heads, summed over all groups.
        geometries: The stripe geometry of each head group.
        lepe: Whether each group adds a depthwise convolution of its values.
        bias_map_size: If given, each group learns a relative position bias. Its table covers the
            group's windows on a square feature map with this side, in tokens.
    """

    def __init__(
        self,
        channels: int,
        heads: int,
        geometries: Sequence[Geometry],
        lepe: bool = True,
        bias_map_size: int | None = None,
    ) -> None:
        super().__init__(heads)
        group_count = len(geometries)
        if heads % group_count:
            raise InvalidArgumentError(
                f"{heads} heads cannot be split evenly among {group_count} regions. "
                "Change `num_heads`."
            )
        self.geometries, self.scale = tuple(geometries), (channels // heads) ** -0.5
        self.qkv = nn.Linear(channels, 3 * channels)
        self.lepe: Any = nn.ModuleList(
            build_depthwise_conv(channels // group_count) for _ in geometries if lepe
        )
        self.position_biases: Any = None
        if bias_map_size:
            self.position_biases = nn.ModuleList(
                ClippedPositionBias(
                    heads // group_count,
                    geometry.height or bias_map_size,
                    geometry.width or bias_map_size,
                )
                for geometry in geometries
            )
        self.proj = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        group_count, (height, width) = len(self.geometries), x.shape[1:3]
        qkv = self.qkv(x).chunk(3 * group_count, -1)  # all queries, all keys, all values
        outputs = []
        for i, geometry in enumerate(self.geometries):
            q, k, v = (window_partition(part, geometry) for part in qkv[i::group_count])
            mask = build_window_mask(x, geometry)  # None, unless the stripes are shifted
            bias = None
            if self.position_biases is not None:
                bias = self.position_biases[i](geometry.height or height, geometry.width or width)
            out = compute_attention(
                q, k, v, self.heads // group_count, self.scale, bias, mask, self.get_softmax()
            )
            if self.lepe:
                lepe = fused.get_compilable_conv(self.lepe[i])
                out = out + convolve_windows(lepe, v, geometry.height or height)
            outputs.append(window_reverse(out, geometry, height, width))
        return self.proj(torch.cat(outputs, -1))

    def extra_repr(self) -> str:
        return f"heads={self.heads}, " + ", ".join(map(str, self.geometries))

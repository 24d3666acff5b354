"""The reference implementation of window attention: partition, attend, reverse the partition.

Feature maps are `(B, H, W, C)`. `N` is the number of tokens in one window.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from mmwin.ops.caching import cache_indices
from mmwin.ops.geometry import MASK_VALUE, Geometry

get_token_slots, get_slot_tokens = (
    cache_indices(Geometry.compute_slots),
    cache_indices(Geometry.compute_tokens),
)


def window_partition(x: Tensor, geometry: Geometry) -> Tensor:
    """Pad with zeros, shift and split `(B, H, W, C)` into `(B * windows, N, C)`, in one gather."""
    if geometry.is_global:
        return x.flatten(1, 2)
    token_indices, _ = get_slot_tokens(geometry, x.shape[1], x.shape[2], x.device)
    windows = F.pad(x.flatten(1, 2), (0, 0, 0, 1)).index_select(1, token_indices.flatten())
    return windows.reshape(-1, token_indices.shape[1], x.shape[3])


def window_reverse(windows: Tensor, geometry: Geometry, height: int, width: int) -> Tensor:
    """Merge `(B * windows, N, C)` into `(B, height, width, C)`, removing the padding."""
    channels = windows.shape[2]
    if not geometry.is_global:
        rows, columns = geometry.compute_axes(height, width)
        slots = windows.reshape(-1, rows.count * columns.count * windows.shape[1], channels)
        windows = slots.index_select(1, get_token_slots(geometry, height, width, windows.device))
    return windows.reshape(windows.shape[0], height, width, channels)


def build_window_mask(x: Tensor, geometry: Geometry) -> Tensor | None:
    """Return the additive `(windows, 1, N, N)` logit mask for `x`, or None if nothing is masked."""
    _, regions = get_slot_tokens(geometry, x.shape[1], x.shape[2], x.device)
    return None if regions is None else MASK_VALUE * build_region_mask(regions).to(x.dtype)


def build_region_mask(regions: Tensor) -> Tensor:
    """Map `(windows, N)` regions to `(windows, 1, N, N)`: True for pairs in different regions."""
    return regions[:, None, :, None] != regions[:, None, None, :]


@cache_indices
def get_relative_position_index(height: int, width: int, device: torch.device) -> Tensor:
    """Return the `(N * N,)` row of the position bias table for each query-key pair of a window."""
    y, x = torch.arange(height, device=device), torch.arange(width, device=device)
    position_code = (y[:, None] * (2 * width - 1) + x).flatten()
    return (position_code[:, None] - position_code + position_code[-1]).flatten()


def get_relative_position_bias(table: Tensor, geometry: Geometry) -> Tensor:
    """Expand the `((2h - 1) * (2w - 1), heads)` table to a `(heads, N, N)` bias for `h`×`w`
    windows.
    """
    assert geometry.height and geometry.width
    index = get_relative_position_index(geometry.height, geometry.width, table.device)
    token_count = geometry.height * geometry.width
    return table.t().index_select(1, index).view(-1, token_count, token_count)


def compute_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    heads: int,
    scale: float | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    softmax: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """Compute multi-head attention within each window, and return `(B * windows, N, C)`.

    Args:
        q: Queries, `(B * windows, N, C)`.
        k: Keys, in the same layout.
        v: Values, in the same layout.
        heads: The number of attention heads.
        scale: The logit scale; defaults to `head_dim ** -0.5`.
        bias: The result of `get_relative_position_bias`.
        mask: The result of `build_window_mask`.
        softmax: Maps the `(B * windows, heads, N, N)` logits to weights. If None,
            `scaled_dot_product_attention` runs, which supports only first derivatives.
    """
    q, k, v = (_split_heads(x, heads) for x in (q, k, v))
    if mask is not None:
        bias = mask if bias is None else mask + bias
        bias = bias.repeat(q.shape[0] // mask.shape[0], 1, 1, 1)
    if softmax is None:
        bias = None if bias is None else bias.to(q.dtype)
        out = F.scaled_dot_product_attention(q, k, v, bias, scale=scale)
    else:
        logits = (q * (scale or q.shape[3] ** -0.5)) @ k.transpose(2, 3)
        out = softmax(logits if bias is None else logits + bias) @ v
    return out.transpose(1, 2).flatten(2)


def _split_heads(x: Tensor, heads: int) -> Tensor:
    if heads == 1:  # A transpose would give the head axis a stride that Inductor treats as static.
        return x[:, None]
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(1, 2)


def convolve_windows(conv: Callable[[Tensor], Tensor], windows: Tensor, height: int) -> Tensor:
    """Apply `conv` to each of the `(B * windows, N, C)` windows as a separate image of `height`
    rows.
    """
    images = windows.reshape(windows.shape[0], height, -1, windows.shape[2])
    return convolve_channels_last(conv, images).flatten(1, 2)


def convolve_channels_last(conv: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply the NCHW `conv` to `(B, H, W, C)`. That is `channels_last`, so nothing is copied."""
    return conv(x.contiguous().permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def sample_drop_path_scale(x: Tensor, drop_prob: float) -> Tensor:
    """Return `(B, 1, 1, 1)` factors: 0 with probability `drop_prob`, else `1 / (1 - drop_prob)`."""
    keep_mask = torch.rand(x.shape[0], 1, 1, 1, device=x.device) >= drop_prob
    return (keep_mask / ((1 - drop_prob) or 1)).to(x.dtype)

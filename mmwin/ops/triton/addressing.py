# mypy: allow-untyped-defs
"""Device functions that address a window's tokens in the feature map, without padding or rolling.

They reimplement `Geometry` as index arithmetic. Kernels allow no type annotation other than
`tl.constexpr`. `SPEC` is an `AttentionSpec`, and `window` is the result of `locate_window`.
"""

from dataclasses import dataclass

import triton
import triton.language as tl

from mmwin.ops.geometry import MASK_VALUE

_MASK_VALUE = tl.constexpr(MASK_VALUE)


@dataclass(frozen=True)
class AttentionSpec:
    """The compile-time parameters of the attention kernels. They exclude the feature map size."""

    height: int  # of a window; 0 spans the entire axis
    width: int
    shift: int
    centered: bool
    mask_padding: bool
    heads: int
    head_dim: int  # channels of one head
    padded_head_dim: int
    block_size: int  # slots processed at once
    is_single_block: bool  # whether a window has at most `block_size` slots
    channels: int  # summed over all head groups
    has_bias_table: bool
    has_padding_fill: bool
    has_lepe: bool


@triton.jit
def get_window_size(H, W, SPEC: tl.constexpr):
    """Return the height and width of a window, for an `H` by `W` feature map."""
    h = tl.full([], SPEC.height, tl.int32) if SPEC.height else H
    w = tl.full([], SPEC.width, tl.int32) if SPEC.width else W
    return h, w


@triton.jit
def locate_window(window_index, H, W, SPEC: tl.constexpr):
    """Return the index of the first token of the window's image, then one tuple per axis.

    Each tuple is (length, window size, start, padded length, leading padding).
    """
    h, w = get_window_size(H, W, SPEC)
    n_window_rows, n_window_cols = (H + h - 1) // h, (W + w - 1) // w
    top = window_index // n_window_cols % n_window_rows * h + SPEC.shift
    left = window_index % n_window_cols * w + SPEC.shift
    padding_top = (n_window_rows * h - H) // 2 * SPEC.centered
    padding_left = (n_window_cols * w - W) // 2 * SPEC.centered
    first_token = (window_index // (n_window_rows * n_window_cols)).to(tl.int64) * H * W
    return (
        first_token,
        (H, h, top, n_window_rows * h, padding_top),
        (W, w, left, n_window_cols * w, padding_left),
    )


@triton.jit
def _locate_on_axis(slot, axis):
    length, size, start, padded_length, padding_before = axis
    wrapped = start + slot >= padded_length
    token = tl.where(wrapped, start - padding_before - padded_length, start - padding_before) + slot
    return token, (token >= 0) & (token < length) & (slot >= 0) & (slot < size), wrapped


@triton.jit
def locate_tokens(slot, window, SPEC: tl.constexpr, DY: tl.constexpr = 0, DX: tl.constexpr = 0):
    """Return the token index, validity mask and region of each slot, offset by (`DY`, `DX`)."""
    first_token, y_axis, x_axis = window
    y, mask_y, wrapped_y = _locate_on_axis(slot // x_axis[1] + DY, y_axis)
    x, mask_x, wrapped_x = _locate_on_axis(slot % x_axis[1] + DX, x_axis)
    token_mask = mask_y & mask_x
    region = 2 * wrapped_y.to(tl.int32) + wrapped_x.to(tl.int32)
    if SPEC.mask_padding:
        region = tl.where(token_mask, region, 4)
    return first_token + y.to(tl.int64) * x_axis[0] + x, token_mask, region


@triton.jit
def get_head_channels(head, SPEC: tl.constexpr):
    """Return the channel indices of `head`, and the mask of those below `head_dim`."""
    offsets = tl.arange(0, SPEC.padded_head_dim)
    return head * SPEC.head_dim + offsets, offsets < SPEC.head_dim


@triton.jit
def load_head(base_ptr, token, token_mask, head, ROW_STRIDE: tl.constexpr, SPEC: tl.constexpr):
    """Load the `(slots, head_dim)` values of `head`, with zeros for padding."""
    channel, channel_mask = get_head_channels(head, SPEC)
    ptrs = base_ptr + token[:, None] * ROW_STRIDE + channel[None, :]
    return tl.load(ptrs, mask=token_mask[:, None] & channel_mask[None, :], other=0.0)


@triton.jit
def store_head(
    base_ptr, values, token, token_mask, head, ROW_STRIDE: tl.constexpr, SPEC: tl.constexpr
):
    channel, channel_mask = get_head_channels(head, SPEC)
    ptrs = base_ptr + token[:, None] * ROW_STRIDE + channel[None, :]
    tl.store(
        ptrs, values.to(base_ptr.dtype.element_ty), mask=token_mask[:, None] & channel_mask[None, :]
    )


@triton.jit
def load_qkv(qkv_ptr, fill_ptr, PART: tl.constexpr, token, token_mask, head, SPEC: tl.constexpr):
    """Load queries (`PART` 0), keys (1) or values (2). Padded slots read `fill_ptr`, if any."""
    values = load_head(
        qkv_ptr + PART * SPEC.channels, token, token_mask, head, 3 * SPEC.channels, SPEC
    )
    if SPEC.has_padding_fill and PART > 0:  # a padded query's output is unused
        channel, channel_mask = get_head_channels(head, SPEC)
        fill = tl.load(
            fill_ptr + PART * SPEC.heads * SPEC.head_dim + channel, mask=channel_mask, other=0.0
        )
        values = tl.where(token_mask[:, None], values, fill[None, :].to(values.dtype))
    return values


@triton.jit
def compute_logits(
    q, k, query, key, query_region, key_region, table_ptr, head, scale, window, SPEC: tl.constexpr
):
    """Return the logits between the slots `query` and `key`; -inf for keys beyond the window."""
    h, w = window[1][1], window[2][1]
    logits = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
    if SPEC.has_bias_table:
        query_code = tl.minimum(query, h * w - 1)
        key_code = tl.minimum(key, h * w - 1)
        query_code += query_code // w * (w - 1)
        key_code += key_code // w * (w - 1)
        row = query_code[:, None] - key_code[None, :] + (h - 1) * (2 * w - 1) + w - 1
        logits += tl.load(table_ptr + row * SPEC.heads + head).to(tl.float32)
    if SPEC.shift or SPEC.mask_padding:
        logits += tl.where(query_region[:, None] == key_region[None, :], 0.0, _MASK_VALUE)
    return tl.where(key[None, :] < h * w, logits, float("-inf"))

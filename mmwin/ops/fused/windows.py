"""Indices that gather tokens into windows, which replaces padding, rolling and splitting."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mmwin.ops.attention import build_region_mask
from mmwin.ops.caching import cache_indices
from mmwin.ops.fused.chunks import Chunk, is_single_chunk, split_range
from mmwin.ops.geometry import Geometry


@dataclass(frozen=True)
class WindowLayout:
    """The mapping of token rows to the slots of `count` windows of `height` by `width`."""

    count: int
    height: int
    width: int
    rows: Tensor | None = None  # the row index of each slot; None for the identity mapping
    slots: Tensor | None = None  # the slot index of each row
    padding: Tensor | None = None  # the indices of the padded slots
    mask: Tensor | None = None  # (masked, 1, N, N): the masked pairs of the last windows

    def partition(self, x: Tensor, fill: Tensor | None = None) -> Tensor:
        """Map `(tokens, ...)` to `(count, N, ...)`, padding with `fill` or zeros."""
        if self.rows is not None:
            x = x.index_select(0, self.rows)
        if self.padding is not None and fill is None:
            x.index_fill_(0, self.padding, 0)
        elif self.padding is not None and fill is not None:
            x.index_copy_(0, self.padding, fill.expand(len(self.padding), *fill.shape))
        return x.unflatten(0, (self.count, -1))

    def reverse(self, x: Tensor, out: Tensor | None = None) -> Tensor:
        """Map `(count, N, ...)` to `(tokens, C)`, writing into `out` unless it is None."""
        if self.slots is not None:
            return torch.index_select(x.flatten(2).flatten(0, 1), 0, self.slots, out=out)
        if out is None:
            return x.flatten(2).flatten(0, 1).contiguous()
        out.view(x.shape).copy_(x)
        return out


class WindowChunk(Chunk):
    """The entire feature map, with the window layout of each head group."""

    def __init__(self, windows: dict[int, WindowLayout]) -> None:
        self.windows = windows


class GatheredChunk(WindowChunk):
    """The tokens of a subset of the windows of one head group."""

    def __init__(self, windows: dict[int, WindowLayout], tokens: Tensor) -> None:
        self.windows, self.tokens = windows, tokens

    def read(self, x: Tensor) -> Tensor:
        return super().read(x).index_select(0, self.tokens)

    def add(self, x: Tensor, rows: Tensor) -> None:
        super().read(x).index_add_(0, self.tokens, rows.to(x.dtype))


@cache_indices
def get_window_chunks(
    geometries: tuple[Geometry, ...],
    shape: tuple[int, int, int],
    chunk_tokens: int | None,
    device: torch.device,
) -> list[list[Chunk]]:
    """Return one chunk for the entire `(B, H, W)` shape, or a list of chunks per head group.

    Each chunk has about `chunk_tokens` tokens; None disables chunking.
    """
    if chunk_tokens is not None and not is_single_chunk(shape, chunk_tokens):
        chunk_groups = [
            _build_gathered_chunks(geometry, i, shape, chunk_tokens, device)
            for i, geometry in enumerate(geometries)
        ]
        if len(chunk_groups) > 1 or len(chunk_groups[0]) > 1:
            return chunk_groups
    return [
        [
            WindowChunk(
                {
                    i: _build_full_layout(geometry, shape, device)
                    for i, geometry in enumerate(geometries)
                }
            )
        ]
    ]


def _build_slot_tables(
    geometry: Geometry, shape: tuple[int, int, int], device: torch.device
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Return a batch's `(windows, N)` token indices and padding flags, and its attention mask."""
    batch_size, height, width = shape
    tokens, regions = geometry.compute_tokens(height, width, device)
    padded = tokens == height * width
    tokens = tokens.masked_fill_(padded, 0)
    if batch_size > 1:
        image_offsets = torch.arange(0, batch_size * height * width, height * width, device=device)
        tokens, padded = (
            (tokens + image_offsets[:, None, None]).flatten(0, 1),
            padded.repeat(batch_size, 1),
        )
        regions = None if regions is None else regions.repeat(batch_size, 1)
    # Sort padded windows after unpadded ones, and masked windows last, so that most chunks need
    # neither padding nor a mask.
    if device.type == "cpu":
        sort_key = padded.any(1).int()
        if regions is not None:
            masked = (regions != regions[:, :1]).any(1)
            sort_key[masked], regions = 2, regions[masked] if masked.any() else None
        order = sort_key.argsort(stable=True)
        tokens, padded = tokens[order], padded[order]
    return tokens, padded, None if regions is None else build_region_mask(regions)


def _build_full_layout(
    geometry: Geometry, shape: tuple[int, int, int], device: torch.device
) -> WindowLayout:
    """Return the layout of all tokens. Reads no tensor values, so it never synchronizes a GPU."""
    batch_size, height, width = shape
    if geometry.is_global:
        return WindowLayout(*shape)
    tokens, padded, mask = _build_slot_tables(geometry, shape, device)
    token_count = batch_size * height * width
    slots = tokens.masked_fill(padded, token_count).flatten().argsort(stable=True)
    rows, columns = geometry.compute_axes(height, width)
    padding = slots[token_count:] if len(slots) > token_count else None
    return WindowLayout(
        len(tokens), rows.size, columns.size, tokens.flatten(), slots[:token_count], padding, mask
    )


def _build_gathered_chunks(
    geometry: Geometry,
    group: int,
    shape: tuple[int, int, int],
    chunk_tokens: int,
    device: torch.device,
) -> list[Chunk]:
    tokens, padded, mask = _build_slot_tables(geometry, shape, device)
    size = [axis.size for axis in geometry.compute_axes(*shape[1:])]
    unmasked_count = len(tokens) - (0 if mask is None else len(mask))
    chunks: list[Chunk] = []
    for start, stop in split_range(len(tokens), chunk_tokens // tokens.shape[1]):
        token_indices, is_padding = tokens[start:stop].flatten(), padded[start:stop].flatten()
        rows = slots = padding = chunk_mask = None
        if is_padding.any():
            slots, padding = (~is_padding).nonzero().flatten(), is_padding.nonzero().flatten()
            token_indices, rows = (
                token_indices[slots],
                (~is_padding).cumsum(0).sub_(1).clamp_(min=0),
            )
        if mask is not None and stop > unmasked_count:
            chunk_mask = mask[max(start - unmasked_count, 0) : stop - unmasked_count]
        layout = WindowLayout(stop - start, size[0], size[1], rows, slots, padding, chunk_mask)
        chunks.append(GatheredChunk({group: layout}, token_indices))
    return chunks

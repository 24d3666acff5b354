"""Chunks: the parts of a `(B, H, W, C)` feature map that a residual branch processes in turn."""

from dataclasses import dataclass
from itertools import pairwise, product

import torch
from torch import Tensor

from mmwin.ops.caching import cache_indices


class Chunk:
    """The entire feature map, as `(tokens, C)` rows. Subclasses select a part of it."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape  # (B, H, W) of the tokens that `read` returns

    def read(self, x: Tensor) -> Tensor:
        return x.view(-1, x.shape[3])

    def read_interior(self, x: Tensor) -> Tensor:
        """Like `read`, but with zeros for the halo: the tokens read only as neighbors."""
        return self.read(x)

    def add(self, x: Tensor, rows: Tensor) -> None:
        """Add `rows` in place to all tokens of `x` that `read` returns."""
        self.read(x).add_(rows)

    def add_interior(self, x: Tensor, rows: Tensor) -> None:
        """Like `add`, but skip the halo, which other chunks compute."""
        self.add(x, rows)


@dataclass(frozen=True)
class Tile(Chunk):
    """A rectangle of the feature map: an interior, optionally surrounded by a halo."""

    shape: tuple[int, ...]
    outer: tuple[slice, ...]  # the interior and the halo, relative to the feature map
    inner: tuple[slice, ...]  # the interior, relative to `outer`
    has_halo: bool

    def read(self, x: Tensor) -> Tensor:
        return x[self.outer].reshape(-1, x.shape[3])

    def read_interior(self, x: Tensor) -> Tensor:
        if not self.has_halo:
            return self.read(x)
        interior = x.new_zeros(*self.shape, x.shape[3])
        interior[self.inner] = x[self.outer][self.inner]
        return interior.flatten(0, 2)

    def add(self, x: Tensor, rows: Tensor) -> None:
        x[self.outer].add_(rows.view(*self.shape, -1))

    def add_interior(self, x: Tensor, rows: Tensor) -> None:
        x[self.outer][self.inner].add_(rows.view(*self.shape, -1)[self.inner])


def split_range(length: int, target_size: int) -> list[tuple[int, int]]:
    """Split `range(length)` into even `(start, stop)` intervals of about `target_size`."""
    count = max(round(length / max(target_size, 1)), 1)
    return list(pairwise(length * i // count for i in range(count + 1)))


def is_single_chunk(shape: tuple[int, ...], chunk_tokens: int | None) -> bool:
    return chunk_tokens is None or shape[0] * shape[1] * shape[2] < 1.5 * chunk_tokens


@cache_indices
def get_tiles(shape: tuple[int, int, int], chunk_tokens: int | None, halo: int = 0) -> list[Chunk]:
    """Cover a `(B, H, W)` shape with tiles of about `chunk_tokens` tokens; None gives one chunk.

    Tiles span entire rows where possible. With `halo` > 0 they are square.
    """
    if chunk_tokens is None or is_single_chunk(shape, chunk_tokens):
        return [Chunk(shape)]
    batch_size, height, width = shape
    tile_width = min(width, round(chunk_tokens**0.5) if halo else chunk_tokens)

    def split_axis(length: int, target_size: int, margin: int) -> list[tuple[int, slice, slice]]:
        spans = [
            (max(start - margin, 0), start, stop, min(stop + margin, length))
            for start, stop in split_range(length, target_size)
        ]
        return [
            (
                outer_stop - outer_start,
                slice(outer_start, outer_stop),
                slice(start - outer_start, stop - outer_start),
            )
            for outer_start, start, stop, outer_stop in spans
        ]

    axes = (
        split_axis(batch_size, chunk_tokens // (height * width), 0),
        split_axis(height, chunk_tokens // tile_width, halo),
        split_axis(width, tile_width, halo),
    )
    return [Tile(*zip(*spans, strict=True), halo > 0) for spans in product(*axes)]  # type: ignore[call-arg, arg-type]


def scale_and_cast(x: Tensor, scale: Tensor | None, dtype: torch.dtype) -> Tensor:
    """Return `x * scale` in `dtype`, computed in one pass."""
    return (
        x.to(dtype) if scale is None else torch.mul(x, scale, out=torch.empty_like(x, dtype=dtype))
    )

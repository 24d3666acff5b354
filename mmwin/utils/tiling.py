"""Run a model on an image in overlapping tiles. Arrays are NumPy arrays of shape (..., H, W)."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

HeightWidth = tuple[int, int]
"""Height and width."""
Window = tuple[slice, slice]
"""Rows and columns."""
Blocks = Iterator[tuple[Window, np.ndarray]]
"""The non-overlapping blocks of an array, so that the full array is never allocated."""


class TileSpan(NamedTuple):
    """A tile along one axis."""

    window: slice
    """The range of the model's input."""
    core: slice
    """The range that is closer to this tile's center than to its neighbors' centers."""
    weights: np.ndarray
    """Blending weights, aligned with the end of `window`. They sum to 1 over all tiles."""
    next_overlap: int
    """The number of positions for which the next tile also has weights."""


class TileGrid:
    """A regular grid of tiles of `tile_size` on an image of `image_size`.

    The last row and column are shifted inward, so that all tiles have the same size. With
    `truncate_last` they are truncated instead, which keeps the attention windows aligned with those
    of the full image as far as the stride allows.
    """

    def __init__(
        self,
        image_size: HeightWidth,
        tile_size: HeightWidth,
        overlap: HeightWidth,
        truncate_last: bool = False,
    ) -> None:
        self.rows, self.columns = (
            _compute_spans(*axis, truncate_last)
            for axis in zip(image_size, tile_size, overlap, strict=True)
        )

    def __len__(self) -> int:
        return len(self.rows) * len(self.columns)

    def __iter__(self) -> Iterator[tuple[TileSpan, TileSpan]]:
        grid: Iterable = product(self.rows, self.columns)
        return iter(tqdm(grid, total=len(self), unit="tile", delay=5, leave=False, disable=None))

    def blend_outputs(self, forward: Callable[[Window], np.ndarray]) -> Blocks:
        """Cross-fade the outputs of `forward` on each window, buffering one strip of overlap."""
        strips: dict[int, np.ndarray] = {}  # The overlap from the previous row, by column.
        left_overlap = np.zeros(0)  # The overlap from the previous tile in this row.
        for row, column in self:
            height, width = len(row.weights), len(column.weights)
            top, left = row.window.stop - height, column.window.stop - width
            values = forward((row.window, column.window))[..., -height:, -width:] * column.weights
            if left:
                values[..., : left_overlap.shape[-1]] += left_overlap
            values, left_overlap = np.split(values, [width - column.next_overlap], axis=-1)
            values *= row.weights[:, None]
            if top:
                strip = strips[left]
                values[..., : strip.shape[-2], :] += strip
            values, strip = np.split(values, [height - row.next_overlap], axis=-2)
            strips[left] = strip.copy()
            yield (slice(top, top + values.shape[-2]), slice(left, left + values.shape[-1])), values


def _compute_spans(
    length: int, tile_size: int, overlap: int, truncate_last: bool
) -> list[TileSpan]:
    fade_in = np.sin((np.arange(overlap) + 0.5) / max(overlap, 1) * np.pi / 2) ** 2
    spans = []
    for start in range(0, max(length - overlap, 1), tile_size - overlap):
        stop = min(start + tile_size, length)
        next_overlap = overlap if stop < length else 0
        weights = np.ones(stop - start, np.float32)
        if start:
            weights[:overlap] = fade_in
        if next_overlap:
            weights[-next_overlap:] = 1 - fade_in
        window = slice(start if truncate_last else max(stop - tile_size, 0), stop)
        core = slice(start and start + overlap // 2, stop - next_overlap + next_overlap // 2)
        spans.append(TileSpan(window, core, weights, next_overlap))
    return spans


@dataclass(frozen=True)
class RestorationTestConfig:
    """The padding and tiling of a restoration model. `mmwin.Restorer` documents the fields."""

    padding: str | None
    max_side: float
    tile_size: int
    tile_overlap: int

    def run(
        self,
        forward: Callable[[np.ndarray], np.ndarray],
        read_window: Callable[[Window], np.ndarray],
        size: HeightWidth,
    ) -> Blocks:
        """Restore the image of `size` whose windows `read_window` returns.

        Tiles are used if a side exceeds `max_side`, or if `forward` raises `MemoryError` on the
        full image.
        """
        if max(size) <= self.max_side:
            full_window = slice(0, size[0]), slice(0, size[1])
            try:
                output = (
                    run_padded_to_square(forward, read_window(full_window))
                    if self.padding
                    else forward(read_window(full_window))
                )
            except MemoryError:
                tqdm.write(f"Out of memory at {size[1]}×{size[0]}: restoring this image in tiles.")
            else:
                return iter([(full_window, output)])
        tile, overlap = (self.tile_size,) * 2, (self.tile_overlap,) * 2
        return TileGrid(size, tile, overlap, truncate_last=True).blend_outputs(
            lambda window: forward(read_window(window))
        )


def run_padded_to_square(
    forward: Callable[[np.ndarray], np.ndarray], images: np.ndarray, multiple: int = 128
) -> np.ndarray:
    """Run `forward` on `images` centered in a zero-padded square, as Uformer's test protocol does.

    The square's side is the smallest multiple of `multiple` that contains the images.
    """
    *batch, height, width = images.shape
    side = -(-max(height, width) // multiple) * multiple
    top, left = (side - height) // 2, (side - width) // 2
    center = ..., slice(top, top + height), slice(left, left + width)
    square = np.zeros((*batch, side, side), images.dtype)
    square[center] = images
    return forward(square)[center]

"""Instance masks, stored at the mask head's resolution so that image size costs no memory."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mmwin.structures.rle import encode_patch
from mmwin.utils.arrays import sample_linear
from mmwin.utils.tiling import HeightWidth

CHUNK_ROW_COUNT = 256  # The number of rows interpolated at once.


class MaskPart(NamedTuple):
    """(h, w) `values` that span `box`, (x1, y1, x2, y2). Foreground is `values >= threshold`."""

    values: np.ndarray
    box: np.ndarray
    threshold: float


@dataclass(frozen=True, eq=False)
class Mask:
    """The union of `parts` in an image of `size`. `np.asarray(mask)` returns the (H, W) mask."""

    parts: tuple[MaskPart, ...]
    size: HeightWidth

    @classmethod
    def from_array(cls, full_mask: np.ndarray) -> "Mask":
        """Create a mask from an (H, W) boolean array."""
        [rows], [columns] = np.nonzero(full_mask.any(1)), np.nonzero(full_mask.any(0))
        if not len(rows):
            return cls((), full_mask.shape)
        box = np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1])
        left, top, right, bottom = box
        return cls((MaskPart(full_mask[top:bottom, left:right].copy(), box, 0.5),), full_mask.shape)

    @classmethod
    def union(cls, masks: Iterable["Mask"], size: HeightWidth) -> "Mask":
        return cls(tuple(part for mask in masks for part in mask.parts), size)

    def translate(self, offset: np.ndarray, size: HeightWidth) -> "Mask":
        """Return this mask in an image of `size`, with the (4,) `offset` added to its boxes."""
        return Mask(tuple(part._replace(box=part.box + offset) for part in self.parts), size)

    def cropped(self) -> tuple[np.ndarray, tuple[int, int]]:
        """Return the boolean crop around the object, and the (x, y) of its top left corner.

        The pixels equal those of MMDetection's mask pasting.
        """
        if not self.parts:
            return np.zeros((0, 0), bool), (0, 0)
        boxes = np.array([part.box for part in self.parts])
        left, top = np.clip(np.floor(boxes[:, :2].min(0)) - 1, 0, self.size[::-1]).astype(int)
        right, bottom = np.clip(np.ceil(boxes[:, 2:].max(0)) + 1, 0, self.size[::-1]).astype(int)
        pixels = np.zeros((max(bottom - top, 0), max(right - left, 0)), bool)
        for values, box, threshold in self.parts:
            columns = _get_sample_positions(range(left, right), box[0], box[2], values.shape[1])
            rows = _get_sample_positions(range(top, bottom), box[1], box[3], values.shape[0])
            resized_columns = sample_linear(np.pad(values.astype(np.float32), 1), columns, axis=1)
            for start in range(0, len(rows), CHUNK_ROW_COUNT):
                chunk = slice(start, start + CHUNK_ROW_COUNT)
                pixels[chunk] |= sample_linear(resized_columns, rows[chunk]) >= threshold
        return pixels, (int(left), int(top))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        pixels, (left, top) = self.cropped()
        full_mask = np.zeros(self.size, dtype or bool)
        full_mask[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        return full_mask

    def encode_rle(self) -> tuple[dict[str, Any], int]:
        """Return the COCO RLE and the area, without allocating the full-size mask."""
        pixels, origin = self.cropped()
        rle = encode_patch(pixels, origin, self.size)
        return rle | dict(counts=rle["counts"].decode()), int(np.count_nonzero(pixels))


def _get_sample_positions(pixels: range, start: float, stop: float, cell_count: int) -> np.ndarray:
    """Map pixel centers to a grid of `cell_count` cells from `start` to `stop`, padded by 1."""
    return (np.asarray(pixels) + 0.5 - start) / max(stop - start, 1e-6) * cell_count + 0.5

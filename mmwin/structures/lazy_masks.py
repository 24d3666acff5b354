"""Ground-truth masks that stay at their original resolution under geometric augmentation.

Nearest-neighbor resizing, flipping, cropping and padding each select rows and columns, so any
sequence of them is one index per axis. Only those two indices are transformed.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import mmcv
import numpy as np
from mmdet.structures.mask import BitmapMasks

PADDING_INDEX = -1  # Outside every patch.


class MaskPatch(NamedTuple):
    """One mask's bounding rectangle with a border of zeros, and the position of its corner."""

    pixels: np.ndarray
    top: int
    left: int

    @classmethod
    def from_bitmap(cls, bitmap: np.ndarray, left: int = 0) -> "MaskPatch":
        """Copy the nonzero rectangle of an (H, w) array that begins at the column `left`."""
        rows = np.flatnonzero(bitmap.any(1))
        if not len(rows):
            return cls(np.zeros((1, 1), bitmap.dtype), 0, 0)
        band = bitmap[rows[0] : rows[-1] + 1]
        columns = np.flatnonzero(band.any(0))
        pixels = np.zeros((len(band) + 2, columns[-1] - columns[0] + 3), bitmap.dtype)
        pixels[1:-1, 1:-1] = band[:, columns[0] : columns[-1] + 1]
        return cls(pixels, int(rows[0]) - 1, left + int(columns[0]) - 1)

    def map_indices(self, rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Map image coordinates to indices into `pixels`. Those outside map to the border."""
        height, width = self.pixels.shape
        return (rows - self.top).clip(0, height - 1), (columns - self.left).clip(0, width - 1)


class LazyBitmapMasks(BitmapMasks):
    """mmdet's `BitmapMasks`, with the same pixels, computed only if something reads them.

    Reading or assigning `masks` converts the instance to a plain `BitmapMasks`, so every
    transform and head works, including those that write into the array.

    Args:
        patches: One per object, in the coordinates of the original image.
        rows: For each row of the transformed masks, the original row or `PADDING_INDEX`.
        columns: The same for the columns.
    """

    def __init__(self, patches: Sequence[MaskPatch], rows: np.ndarray, columns: np.ndarray) -> None:
        self.patches, self.rows, self.columns = patches, rows, columns
        self.height, self.width = len(rows), len(columns)

    @classmethod
    def from_bitmaps(
        cls, bitmaps: Iterable[np.ndarray], height: int, width: int
    ) -> "LazyBitmapMasks":
        """Create masks from one (`height`, `width`) array per object."""
        return cls.from_patches([MaskPatch.from_bitmap(b) for b in bitmaps], height, width)

    @classmethod
    def from_patches(
        cls, patches: Sequence[MaskPatch], height: int, width: int
    ) -> "LazyBitmapMasks":
        """Create the untransformed masks of an image of `height` and `width`."""
        return cls(patches, np.arange(height, dtype=np.int32), np.arange(width, dtype=np.int32))

    @property
    def masks(self) -> np.ndarray:
        dtype = self.patches[0].pixels.dtype if self.patches else np.uint8
        bitmaps = np.empty((len(self), self.height, self.width), dtype)
        for bitmap, patch in zip(bitmaps, self.patches, strict=True):
            rows, columns = patch.map_indices(self.rows, self.columns)
            bitmap[:] = patch.pixels.take(columns, 1).take(rows, 0)
        self.masks = bitmaps
        return bitmaps

    @masks.setter
    def masks(self, bitmaps: np.ndarray) -> None:
        self.__dict__ = dict(masks=bitmaps, height=self.height, width=self.width)
        self.__class__ = BitmapMasks

    def __deepcopy__(self, memo: dict[int, Any]) -> "LazyBitmapMasks":
        """Share the arrays, to which nothing writes. Two-stage detectors copy at every step."""
        return LazyBitmapMasks(self.patches, self.rows, self.columns)

    def __len__(self) -> int:
        return len(self.patches)

    def __repr__(self) -> str:
        return f"LazyBitmapMasks(num_masks={len(self)}, height={self.height}, width={self.width})"

    def __getitem__(self, index: Any) -> BitmapMasks:
        if isinstance(index, tuple):
            return super().__getitem__(index)
        patches = [self.patches[i] for i in np.arange(len(self))[index].reshape(-1)]
        return LazyBitmapMasks(patches, self.rows, self.columns)

    def rescale(self, scale: Any, interpolation: str = "nearest") -> BitmapMasks:
        width, height = mmcv.rescale_size((self.width, self.height), scale)
        return self.resize((height, width), interpolation)

    def resize(self, out_shape: Sequence[int], interpolation: str = "nearest") -> BitmapMasks:
        if interpolation != "nearest":
            return super().resize(out_shape, interpolation)
        # Resizing the indices themselves reproduces OpenCV's rounding.
        height, width = out_shape
        rows = mmcv.imresize(self.rows[:, None], (1, height), interpolation="nearest")
        columns = mmcv.imresize(self.columns[None], (width, 1), interpolation="nearest")
        return LazyBitmapMasks(self.patches, rows.ravel(), columns.ravel())

    def flip(self, flip_direction: str = "horizontal") -> BitmapMasks:
        if flip_direction not in ("horizontal", "vertical", "diagonal"):
            return super().flip(flip_direction)
        rows = self.rows if flip_direction == "horizontal" else self.rows[::-1]
        columns = self.columns if flip_direction == "vertical" else self.columns[::-1]
        return LazyBitmapMasks(self.patches, rows, columns)

    def pad(self, out_shape: Sequence[int], pad_val: Any = 0) -> BitmapMasks:
        height, width = out_shape
        if np.any(pad_val) or height < self.height or width < self.width:
            return super().pad(out_shape, pad_val)
        return self.expand(height, width, 0, 0)

    def expand(self, expanded_h: int, expanded_w: int, top: int, left: int) -> BitmapMasks:
        rows = np.full(expanded_h, PADDING_INDEX, np.int32)
        columns = np.full(expanded_w, PADDING_INDEX, np.int32)
        rows[top : top + self.height], columns[left : left + self.width] = self.rows, self.columns
        return LazyBitmapMasks(self.patches, rows, columns)

    def crop(self, bbox: np.ndarray) -> BitmapMasks:
        left, top, right, bottom = np.clip(bbox, 0, [self.width, self.height] * 2)
        if right <= left or bottom <= top:
            return super().crop(bbox)
        return LazyBitmapMasks(self.patches, self.rows[top:bottom], self.columns[left:right])

    @classmethod
    def cat(cls, masks: Sequence[BitmapMasks]) -> BitmapMasks:
        return BitmapMasks.cat(masks)

"""Upsample segmentation logits and compute labels, with low time and memory cost.

The logits of 150 classes for a 12-megapixel image would take 7 GB. Bilinear resizing is one matrix
multiplication per axis, so it is done per block, for the classes that can be its argmax."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from mmwin.utils.arrays import resize_first_axis, sigmoid
from mmwin.utils.tiling import HeightWidth, Window

BLOCK_SIZE = 64


@dataclass(frozen=True)
class Logits:
    """The (C, h, w) output of a decode head, and the sizes that map it to the image.

    As in MMSegmentation, `values` are resized to `padded`, cropped to `unpadded`, and resized to
    the requested size.
    """

    values: np.ndarray
    padded: HeightWidth
    unpadded: HeightWidth
    align_corners: bool = False
    threshold: float | None = None
    """The probability above which a single channel means class 1."""

    @classmethod
    def from_outputs(cls, outputs: Mapping[str, Any], settings: Mapping[str, Any]) -> "Logits":
        """Create the logits from a backend's `outputs` for one image and its `settings`."""
        [values] = outputs["logits"]
        padded = outputs.get("padded", values.shape[1:])
        unpadded = outputs.get("unpadded", padded)
        return cls(values, padded, unpadded, settings["align_corners"], settings.get("threshold"))

    def resize(self, size: HeightWidth) -> np.ndarray:
        """Return the (C, H, W) logits at `size`."""
        if size == self.values.shape[1:] == self.unpadded:
            return self.values
        logits = np.empty((len(self.values), *size), np.float32)
        for window, row_weights, values, column_weights in self._iter_blocks(size):
            logits[(..., *window)] = row_weights @ values @ column_weights.T
        return logits

    def compute_labels(self, size: HeightWidth) -> np.ndarray:
        """Return `logits_to_labels(self.resize(size))`, without allocating the resized logits."""
        labels = np.empty(size, get_label_dtype(len(self.values)))
        for window, row_weights, values, column_weights in self._iter_blocks(size):
            if len(values) == 1:
                labels[window] = logits_to_labels(
                    row_weights @ values @ column_weights.T, self.threshold
                )
                continue
            # An interpolated value is between the minimum and the maximum of its block.
            [candidates] = np.nonzero(~(values.max((1, 2)) < values.min((1, 2)).max()))
            best_indices = (
                logits_to_labels(row_weights @ values[candidates] @ column_weights.T)
                if len(candidates) > 1
                else 0
            )
            labels[window] = candidates[best_indices]
        return labels

    def _iter_blocks(
        self, size: HeightWidth
    ) -> Iterator[tuple[Window, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield each block's window, row weights, source logits and column weights."""
        axes = (list(self._iter_axis_blocks(axis, length)) for axis, length in enumerate(size))
        for (rows, source_rows, row_weights), (columns, source_columns, column_weights) in product(
            *axes
        ):
            yield (
                (rows, columns),
                row_weights,
                self.values[:, source_rows, source_columns],
                column_weights,
            )

    def _iter_axis_blocks(
        self, axis: int, length: int
    ) -> Iterator[tuple[slice, slice, np.ndarray]]:
        matrix = np.eye(self.values.shape[1 + axis], dtype=np.float32)
        matrix = resize_first_axis(matrix, self.padded[axis], self.align_corners)
        matrix = matrix[: self.unpadded[axis]]
        matrix = resize_first_axis(matrix, length, self.align_corners)
        for start in range(0, length, BLOCK_SIZE):
            target = slice(start, start + BLOCK_SIZE)
            [source_indices] = np.nonzero(matrix[target].any(0))
            source = slice(source_indices[0], source_indices[-1] + 1)
            yield target, source, matrix[target, source].copy()


def logits_to_labels(logits: np.ndarray, threshold: float | None = None) -> np.ndarray:
    """Return the (H, W) labels of (C, H, W) `logits`. `threshold` is required if C is 1."""
    if len(logits) > 1:
        return logits.argmax(0)
    assert threshold is not None
    return sigmoid(logits[0]) > threshold


def get_label_dtype(class_count: int) -> type[np.integer]:
    return np.uint8 if class_count <= 256 else np.uint16

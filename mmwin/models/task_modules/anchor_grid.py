"""The anchors of all pyramid levels, in mmdet's order: by level, row, column and base anchor.

Every table here is separable. The host computes one factor for the rows and one for the columns,
and one operator per level combines them on the device.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mmwin.utils.device import upload_tensor

OUTSIDE_INDEX = -(2**40)  # Its sum with any pixel index is negative.


class AnchorGrid:
    """The anchors of mmdet's `AnchorGenerator` for NCHW `feature_maps`, one per level."""

    def __init__(self, generator: Any, feature_maps: Sequence[Tensor]) -> None:
        self.device = feature_maps[0].device
        self.sizes = [tuple(x.shape[2:]) for x in feature_maps]
        self.base_anchors = [anchors.numpy() for anchors in generator.base_anchors]
        #: The y of each row and the x of each column, for each level.
        self.shifts = [
            (np.arange(height) * y_stride, np.arange(width) * x_stride)
            for (height, width), (x_stride, y_stride) in zip(
                self.sizes, generator.strides, strict=True
            )
        ]

    def compute_anchors(self, dtype: torch.dtype) -> Tensor:
        """Return the `(N, 4)` anchors in float32 or float64, with each coordinate contiguous."""
        numpy_dtype = np.float64 if dtype == torch.float64 else np.float32
        is_y = np.array([False, True, False, True])[:, None, None]
        factors = []
        for base, (y, x) in zip(self.base_anchors, self.shifts, strict=True):
            corners = base.T[:, None].astype(numpy_dtype)
            rows, columns = (corners + shift[:, None].astype(numpy_dtype) for shift in (y, x))
            factors.append((rows * is_y, columns * ~is_y))
        return self._combine_factors(torch.add, factors).T

    def find_excluded_anchors(
        self, image_metas: Sequence[dict[str, Any]], allowed_border: float
    ) -> Tensor | None:
        """Return which `(B, N)` anchors do not train, or None if that is all of some image's.

        These are the anchors beyond `pad_shape`, and, unless `allowed_border` is negative, those
        that extend further than that beyond `img_shape`.
        """
        pad_shapes, image_shapes = (
            np.array([meta[key][:2] for meta in image_metas]).T[:, :, None, None]
            for key in ("pad_shape", "img_shape")
        )
        factors: list[Any] = []
        for base, shifts in zip(self.base_anchors, self.shifts, strict=True):
            factors.append([])
            for axis, shift in enumerate(shifts):
                shift = shift[:, None].astype(np.float32)
                low, high = base[:, 1 - axis] + shift, base[:, 3 - axis] + shift
                is_outside = (low < -allowed_border) | (high >= image_shapes[axis] + allowed_border)
                factors[-1].append(
                    (shift >= pad_shapes[axis]) | (is_outside & (allowed_border >= 0))
                )
        is_level_excluded = [(rows.all(1) | columns.all(1)).all(1) for rows, columns in factors]
        if np.all(is_level_excluded, axis=0).any():
            return None
        return self._combine_factors(torch.logical_or, factors)

    def compute_patch_indices(self) -> Tensor:
        """Return the `(P, 9)` indices of each pixel's 3×3 patch among the P pixels of all levels.

        An index is negative where the patch extends beyond its level.
        """
        row_offsets, column_offsets = np.mgrid[-1:2, -1:2].reshape(2, 9)
        factors, start = [], 0
        for height, width in self.sizes:
            y = np.arange(height)[None, :, None] + row_offsets
            x = np.arange(width)[None, :, None] + column_offsets
            rows = np.where((y >= 0) & (y < height), start + y * width, OUTSIDE_INDEX)
            columns = np.where((x >= 0) & (x < width), x, OUTSIDE_INDEX)
            factors.append((rows.astype(np.int64), columns.astype(np.int64)))
            start += height * width
        return self._combine_factors(torch.add, factors).view(-1, 9)

    def _combine_factors(
        self, operator: Callable[..., Tensor], factors: Sequence[Sequence[np.ndarray]]
    ) -> Tensor:
        """Return `(M, P * K)` from each level's `(M, H, K)` and `(M, W, K)` factors."""
        host_table = np.concatenate([factor for pair in factors for factor in pair], 1)
        table = upload_tensor(torch.from_numpy(host_table), self.device)
        pieces = table.split([length for size in self.sizes for length in size], 1)
        pixel_counts = [*map(math.prod, self.sizes)]
        out = table.new_empty(len(table), sum(pixel_counts), table.shape[2])
        levels = zip(out.split(pixel_counts, 1), self.sizes, pieces[::2], pieces[1::2], strict=True)
        for level, size, rows, columns in levels:
            operator(rows[:, :, None], columns[:, None], out=level.unflatten(1, size))
        return out.flatten(1)

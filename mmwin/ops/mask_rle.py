"""Run-length encode instance masks from their boxes, on any device, without bitmaps.

mmdet pastes a mask by sampling it bilinearly at every pixel. Down one image column those samples
are piecewise linear, with a knot at each row of the mask, so every run boundary lies between two
knots on opposite sides of the threshold. Only the pixel nearest to each such crossing is sampled,
with mmdet's arithmetic. The cost is proportional to the boxes' widths, not to their areas.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmwin.structures.rle import encode_patch
from mmwin.utils.tiling import HeightWidth

#: Between two knots this close to the threshold, rounding errors decide each pixel.
PLATEAU_TOLERANCE = 4e-6
POINTS_PER_GRID = 512


def encode_masks(
    probabilities: Tensor, boxes: Tensor, size: HeightWidth, threshold: float
) -> list[dict[str, Any]]:
    """Return the COCO RLE of each mask that mmdet would paste. `compress_rle` finalizes them.

    Args:
        probabilities: `(N, h, w)`: the masks, each of which spans its box.
        boxes: `(N, 4)`: x1, y1, x2 and y2 in the image's pixels.
        size: The height and width of the image.
        threshold: Foreground is `probability >= threshold`. It must be positive.
    """
    if not len(boxes):
        return []
    probabilities, boxes = probabilities.float(), boxes.float()
    windows = _compute_windows(boxes, size, probabilities.shape[1:])
    boundaries, is_singular = _find_boundaries(probabilities, boxes, windows, size, threshold)
    on_host = torch.cat([is_singular.long(), boundaries]).cpu().numpy()
    rles = _convert_to_rles(on_host[len(boxes) :], len(boxes), size)
    if len(singular_indices := np.flatnonzero(on_host[: len(boxes)])):
        probabilities, boxes, windows = probabilities.cpu(), boxes.cpu(), windows.cpu()
        for i in singular_indices.tolist():
            rles[i] = _encode_densely(probabilities[i], boxes[i], windows[i], size, threshold)
    return rles


def _compute_windows(boxes: Tensor, size: HeightWidth, mask_size: torch.Size) -> Tensor:
    """Return the `(N, 4)` left, top, right and bottom of the pixels that can be foreground."""
    starts, stops = boxes[:, :2], boxes[:, 2:]
    if not boxes.is_cpu:  # There mmdet does not crop, and a mask extends by half a cell.
        margins = (stops - starts) / (2 * min(mask_size))
        starts, stops = starts - margins, stops + margins
    windows = torch.cat([starts.floor() - 1, stops.ceil() + 1], 1).long()
    windows[:, 0::2].clamp_(0, size[1])
    windows[:, 1::2].clamp_(0, size[0])
    return windows


def _find_boundaries(
    probabilities: Tensor, boxes: Tensor, windows: Tensor, size: HeightWidth, threshold: float
) -> tuple[Tensor, Tensor]:
    """Return the run boundaries of all masks, and which masks must be sampled at every pixel.

    The boundary before pixel `(x, y)` of mask `i` is `i * (H * W + 1) + x * H + y`.
    """
    (height, width), row_count = size, probabilities.shape[1]
    x1, y1, x2, y2 = boxes.unbind(1)
    left, top, right, bottom = windows.unbind(1)
    has_area = (x2 > x1) & (y2 > y1)

    # One entry for each image column of each window.
    widths = (right - left).clamp(min=0) * has_area
    stops = widths.cumsum(0)
    total_width = int(stops[-1])
    column_masks = torch.repeat_interleave(widths, output_size=total_width)
    x = torch.arange(total_width, device=boxes.device) + (right - stops)[column_masks]
    grid_x = _normalize(x, x1[column_masks], x2[column_masks])
    knots = _interpolate_columns(probabilities, column_masks, grid_x, threshold).flatten()

    # Each column starts and ends in the zero padding, so no pair of knots below spans two columns.
    is_near = ~(knots.abs() > PLATEAU_TOLERANCE)
    is_plateau = is_near[1:] & is_near[:-1]
    is_foreground = knots >= 0
    knot_indices = ((is_foreground[1:] ^ is_foreground[:-1]) | is_plateau).nonzero()[:, 0]

    # One entry for each crossing.
    columns = knot_indices // (row_count + 2)
    masks = column_masks.index_select(0, columns)
    above, below = knots.index_select(0, knot_indices), knots[1:].index_select(0, knot_indices)
    cells = (knot_indices - columns * (row_count + 2)) + (above / (above - below) - 0.5)
    start, stop = y1.index_select(0, masks), y2.index_select(0, masks)
    y = torch.lerp(start, stop, cells / row_count).floor().long()
    points = torch.stack([grid_x.index_select(0, columns), _normalize(y, start, stop)], 1)
    y += (_sample_points(probabilities, masks, points) >= threshold) ^ (below >= 0)
    y = y.clamp(top.index_select(0, masks), bottom.index_select(0, masks))
    column_offsets = column_masks * (height * width + 1) + x * height

    plateaus = is_plateau.index_select(0, knot_indices).long()
    is_singular = (~has_area).long().index_add_(0, masks, plateaus) > 0
    return column_offsets.index_select(0, columns) + y, is_singular


def _normalize(pixels: Tensor, start: Tensor, stop: Tensor) -> Tensor:
    """Map the centers of `pixels` to `grid_sample`'s coordinates, with mmdet's rounding."""
    return (pixels.float() + 0.5 - start) / (stop - start) * 2 - 1


def _interpolate_columns(
    probabilities: Tensor, masks: Tensor, grid_x: Tensor, threshold: float
) -> Tensor:
    """Return `(K, h + 2)`: the padded column of `masks[k]` at `grid_x[k]`, minus `threshold`."""
    width = probabilities.shape[2]
    columns = (F.pad(probabilities.mT, (1, 1, 1, 1)) - threshold).flatten(0, 1)
    positions = ((grid_x + 1) * (width / 2) + 0.5).clamp(0, width + 1)
    lower = positions.long().clamp(0, width)
    indices = masks * (width + 2) + lower
    return columns.index_select(0, indices).lerp_(
        columns[1:].index_select(0, indices), (positions - lower)[:, None]
    )


def _sample_points(probabilities: Tensor, masks: Tensor, points: Tensor) -> Tensor:
    """Sample mask `masks[k]` at `points[k]`, for ascending `masks`, with one `grid_sample`."""
    grid_count = len(points) // POINTS_PER_GRID + len(probabilities)
    # Skipping one grid's length between masks ensures that no grid has points of two masks.
    slots = torch.arange(len(points), device=points.device) + masks * POINTS_PER_GRID
    grids = points.new_zeros(grid_count * POINTS_PER_GRID, 2).index_copy_(0, slots, points)
    grid_masks = masks.new_zeros(grid_count).scatter_(0, slots // POINTS_PER_GRID, masks)
    values = F.grid_sample(
        probabilities.index_select(0, grid_masks)[:, None],
        grids.view(grid_count, 1, POINTS_PER_GRID, 2),
        align_corners=False,
    )
    return values.flatten().index_select(0, slots)


def _convert_to_rles(
    boundaries: np.ndarray, mask_count: int, size: HeightWidth
) -> list[dict[str, Any]]:
    """Convert the output of `_find_boundaries` to uncompressed RLEs."""
    pixel_count = size[0] * size[1]
    # Of several crossings nearest to one pixel, the first one has placed that pixel correctly.
    boundaries = np.maximum.accumulate(boundaries)
    # Equal boundaries cancel in pairs.
    first_indices = np.flatnonzero(np.diff(boundaries, prepend=-1))
    multiplicities = np.diff(first_indices, append=len(boundaries))
    boundaries = boundaries[first_indices[multiplicities & 1 == 1]]
    offsets = np.arange(mask_count) * (pixel_count + 1)
    starts, stops = np.searchsorted(boundaries, [offsets, offsets + pixel_count])
    rles = []
    for offset, start, stop in zip(offsets.tolist(), starts.tolist(), stops.tolist(), strict=True):
        edges = np.concatenate([[offset], boundaries[start:stop], [offset + pixel_count]])
        rles.append(dict(size=list(size), counts=edges[1:] - edges[:-1]))
    return rles


def _encode_densely(
    probabilities: Tensor, box: Tensor, window: Tensor, size: HeightWidth, threshold: float
) -> dict[str, Any]:
    """Encode one `(h, w)` mask by sampling every pixel of its `window`."""
    left, top, right, bottom = window.tolist()
    axes = [
        _normalize(torch.arange(first, max(first, last)), *limits)
        for first, last, limits in ((left, right, box[0::2]), (top, bottom, box[1::2]))
    ]
    # mmdet samples the center of an axis that has zero length.
    axes = [axis.masked_fill(axis.isinf(), 0) for axis in axes]
    grid = torch.stack(torch.meshgrid(*axes, indexing="xy"), 2)
    values = F.grid_sample(probabilities[None, None], grid[None], align_corners=False)
    return encode_patch((values[0, 0] >= threshold).numpy(), (left, top), size)

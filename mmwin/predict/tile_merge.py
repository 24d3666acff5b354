"""Merge the detections of overlapping tiles, so that each object is detected once.

Boxes of two tiles that match within the tiles' overlap belong to one object, whether they are
complete or truncated by a tile border. A truncated detection may have a different label."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mmwin.structures.masks import Mask
from mmwin.structures.results.detection import DetectionResult
from mmwin.utils.tiling import HeightWidth, TileSpan

MATCH_IOU_THR = 0.5
"""The minimum IoU of two matching boxes, after clipping both to the overlap of their tiles."""
TRUNCATION_MARGIN = 0.02
"""A box within this fraction of the tile size from an inner border counts as truncated."""
NEIGHBOR_RADIUS = 2
"""The maximum grid distance of overlapping tiles. It is 2 because the last tile is shifted."""


class TileDetection(NamedTuple):
    """A detection in one tile, in full-image coordinates."""

    box: np.ndarray
    score: float
    label: int
    mask: Mask | None
    is_truncated: bool
    is_in_core: bool
    """Whether the box center is in the tile's core region."""


class TileMerger:
    """Collects the detections of tiles in row-major order, and merges them with union-find."""

    def __init__(self, size: HeightWidth, column_count: int) -> None:
        self.size, self.column_count = size, column_count
        self.detections: list[TileDetection] = []
        self.tiles: list[tuple[np.ndarray, range]] = []  # (box, detection indices)
        self.parents: list[int] = []  # The detections of one object form a tree.
        self.suppressed: set[int] = set()  # Truncated detections with a rejected match.

    def add_tile(self, row: TileSpan, column: TileSpan, result: DetectionResult) -> None:
        tile_box = _slices_to_box(row.window, column.window)
        start = len(self.detections)
        self.detections += self._convert_detections(
            tile_box, _slices_to_box(row.core, column.core), result
        )
        indices = range(start, len(self.detections))
        self.parents += indices
        for neighbor_box, neighbor_indices in self._iter_neighbors():
            if indices and neighbor_indices:
                self._match_tiles(_clip_boxes(tile_box, neighbor_box), indices, neighbor_indices)
        self.tiles.append((tile_box, indices))

    def merge_detections(self) -> list[TileDetection]:
        """Return one detection per object, by descending score."""
        groups = defaultdict(list)
        for index in range(len(self.detections)):
            groups[self._find_root(index)].append(index)
        merged = [
            self._merge_group([self.detections[index] for index in group])
            for group in groups.values()
            # An unmatched detection counts only if no other tile covers its location better.
            if len(group) > 1
            or (self.detections[group[0]].is_in_core and group[0] not in self.suppressed)
        ]
        return sorted(merged, key=lambda detection: -detection.score)

    def _convert_detections(
        self, tile_box: np.ndarray, core_box: np.ndarray, result: DetectionResult
    ) -> Iterator[TileDetection]:
        offset, extents = np.tile(tile_box[:2], 2), np.tile(tile_box[2:] - tile_box[:2], 2)
        is_inner_border = tile_box != (0, 0, *self.size[::-1])
        for index, box in enumerate(_clip_boxes(result.boxes + offset, tile_box)):
            center = (box[:2] + box[2:]) / 2
            is_near_border = abs(box - tile_box) <= TRUNCATION_MARGIN * extents
            if _compute_area(box) > 0:
                yield TileDetection(
                    box,
                    result.scores[index],
                    result.labels[index],
                    result.masks[index].translate(offset, self.size) if result.masks else None,
                    is_truncated=bool(np.any(is_inner_border & is_near_border)),
                    is_in_core=bool(np.all((core_box[:2] <= center) & (center < core_box[2:]))),
                )

    def _iter_neighbors(self) -> Iterator[tuple[np.ndarray, range]]:
        """Yield the earlier tiles that may overlap the tile being added."""
        row, column = divmod(len(self.tiles), self.column_count)
        for neighbor_row in range(max(row - NEIGHBOR_RADIUS, 0), row + 1):
            start = neighbor_row * self.column_count
            stop = start + min(column + NEIGHBOR_RADIUS + 1, self.column_count)
            yield from self.tiles[start + max(column - NEIGHBOR_RADIUS, 0) : stop]

    def _match_tiles(self, overlap: np.ndarray, indices_a: range, indices_b: range) -> None:
        """Greedily match the detections of two tiles: equal labels first, then by IoU."""
        if not _compute_area(overlap):
            return
        detections_a, detections_b = (
            [self.detections[index] for index in indices] for indices in (indices_a, indices_b)
        )
        boxes_a, boxes_b = (
            _clip_boxes(np.array([detection.box for detection in group]), overlap)
            for group in (detections_a, detections_b)
        )
        intersection = _compute_area(_clip_boxes(boxes_a[:, None], boxes_b))
        iou = intersection / np.maximum(
            _compute_area(boxes_a)[:, None] + _compute_area(boxes_b) - intersection, 1e-6
        )
        candidates = [
            (detections_a[i].label != detections_b[j].label, -iou[i, j], indices_a[i], indices_b[j])
            for i, j in np.argwhere(iou >= MATCH_IOU_THR)
        ]
        paired: set[int] = set()
        for classes_differ, _, *pair in sorted(candidates):
            truncated = [index for index in pair if self.detections[index].is_truncated]
            if paired.isdisjoint(pair) and (truncated or not classes_differ):
                paired.update(pair)
                self.parents[self._find_root(pair[0])] = self._find_root(pair[1])
            else:
                self.suppressed.update(truncated)

    def _find_root(self, index: int) -> int:
        while self.parents[index] != index:
            index = self.parents[index]
        return index

    def _merge_group(self, detections: list[TileDetection]) -> TileDetection:
        """Return the highest-scoring complete detection, or else the union of the detections."""
        if complete := [detection for detection in detections if not detection.is_truncated]:
            best = max(complete, key=lambda detection: detection.score)
            # A truncated box may end short of the border. A similar one is then much larger.
            detections = [
                detection
                for detection in detections
                if detection.label == best.label and detection.score >= 0.8 * best.score
            ]
            if _compute_area(best.box) > 0.6 * _compute_area(_get_enclosing_box(detections)):
                return best
        largest = max(detections, key=lambda detection: float(_compute_area(detection.box)))
        masks = [detection.mask for detection in detections if detection.mask]
        mask = Mask.union(masks, self.size) if masks else None
        return largest._replace(box=_get_enclosing_box(detections), mask=mask)


def _get_enclosing_box(detections: list[TileDetection]) -> np.ndarray:
    boxes = np.array([detection.box for detection in detections])
    return np.concatenate([boxes[:, :2].min(0), boxes[:, 2:].max(0)])


def _slices_to_box(rows: slice, columns: slice) -> np.ndarray:
    return np.array([columns.start, rows.start, columns.stop, rows.stop])


def _clip_boxes(boxes: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return np.clip(boxes, bounds[..., [0, 1, 0, 1]], bounds[..., [2, 3, 2, 3]])


def _compute_area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])

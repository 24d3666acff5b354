"""`MaxIoUAssigner` for all images of a batch at once, without a synchronization."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from mmdet.models import task_modules as upstream
from torch import Tensor

from mmwin.models.task_modules.assigners import IGNORED_INDEX, MaxIoUAssigner
from mmwin.ops.boxes import compute_overlaps, gather_boxes, pad_and_stack
from mmwin.ops.fused.guards import is_unpatched

# The overlaps computed at once, at 16 bytes each. A GPU gets more, to launch fewer kernels.
MAX_CPU_OVERLAPS = 2**21
MAX_GPU_OVERLAPS = 2**25


class PaddedBoxes(NamedTuple):
    """The `(B, G, 4)` boxes of a batch, of which image i has `counts[i]`. The rest are zeros."""

    boxes: Tensor
    counts: list[int]

    @classmethod
    def from_list(cls, boxes: Sequence[Tensor]) -> "PaddedBoxes":
        return cls(pad_and_stack(boxes), [*map(len, boxes)])

    def gather_assigned(self, assigned: Tensor) -> Tensor:
        """Return the `(B, N, 4)` box for each of `(B, N)` `gt_inds`, or any box if it has none."""
        return gather_boxes(self.boxes, (assigned - 1).clamp_(min=0))


def can_assign_batch(assigner: Any, samples: Sequence[Any]) -> bool:
    """Return whether `assign_batch` supports `assigner` and the boxes of the data `samples`."""
    return (
        is_unpatched(assigner, upstream.MaxIoUAssigner, MaxIoUAssigner)
        and type(assigner.iou_calculator) is upstream.BboxOverlaps2D
        and assigner.iou_calculator.dtype is None
        and getattr(assigner, "perm_repeat_gt_cfg", None) is None
        and assigner.gpu_assign_thr <= 0
        and isinstance(assigner.neg_iou_thr, float)
        # Padding has an overlap of 0, which must be below every threshold.
        and min(assigner.neg_iou_thr, assigner.pos_iou_thr) > 0
        and (
            not assigner.match_low_quality
            or (assigner.gt_max_assign_all and assigner.min_pos_iou > 0)
        )
        and all(
            isinstance(sample.get(key).get("bboxes"), Tensor)
            and sample.get(key).bboxes.shape[1:] == (4,)
            for sample in samples
            for key in ("gt_instances", "ignored_instances")
            if key in sample
        )
    )


def assign_batch(
    assigner: Any, priors: Tensor, is_excluded: Tensor, objects: PaddedBoxes, samples: Sequence[Any]
) -> Tensor:
    """Return mmdet's `(B, N)` `gt_inds`: an object's index plus 1, 0 for background, or -1.

    Args:
        assigner: One that `can_assign_batch` accepts.
        priors: `(B, N, 4)` boxes, or `(1, N, 4)` if all images share them.
        is_excluded: `(B, N)`: the priors that get -1, and that affect no other prior.
        objects: The ground truth.
        samples: The data samples, for their `ignored_instances`.
    """
    priors = priors.movedim(2, 0).contiguous()
    regions = _get_ignored_regions(assigner, objects, samples)
    if regions is None:
        return _assign_objects(assigner, priors, is_excluded, objects)

    threshold = assigner.ignore_iof_thr
    coverage = _compute_max_overlaps(priors, regions, "iof", assigner.ignore_wrt_candidates)
    if type(assigner) is upstream.MaxIoUAssigner:
        return _assign_objects(assigner, priors, is_excluded | (coverage > threshold), objects)

    assigned = _assign_objects(assigner, priors, is_excluded, objects)
    object_iou = compute_overlaps(priors, objects.gather_assigned(assigned).movedim(2, 0))
    region_iou = _compute_max_overlaps(priors, regions, "iou")
    matches_region = (region_iou >= threshold) & (region_iou > object_iou)
    is_ignored = (coverage >= threshold) & ((assigned <= 0) | matches_region)
    return assigned.masked_fill_(is_ignored, IGNORED_INDEX)


def _get_ignored_regions(
    assigner: Any, objects: PaddedBoxes, samples: Sequence[Any]
) -> PaddedBoxes | None:
    """Return the regions that `assigner` ignores, or None if there are none."""
    if assigner.ignore_iof_thr <= 0:
        return None
    requires_object = type(assigner) is upstream.MaxIoUAssigner
    regions = [
        sample.ignored_instances.bboxes
        if "ignored_instances" in sample and (object_count or not requires_object)
        else objects.boxes[0, :0]
        for sample, object_count in zip(samples, objects.counts, strict=True)
    ]
    return PaddedBoxes.from_list(regions) if any(map(len, regions)) else None


def _assign_objects(
    assigner: Any, priors: Tensor, is_excluded: Tensor, objects: PaddedBoxes
) -> Tensor:
    groups = []
    for images, group_priors, chunks in _iter_chunks(priors, objects):
        for start, boxes in chunks:
            ious = compute_overlaps(boxes, group_priors)
            chunk_ious, chunk_indices = ious.max(1)
            if start == 0:
                max_ious, indices, matches = chunk_ious, chunk_indices, None
            else:
                indices = torch.where(chunk_ious > max_ious, chunk_indices + start, indices)
                max_ious = torch.maximum(max_ious, chunk_ious)
            if assigner.match_low_quality:
                ious.masked_fill_(is_excluded[images, None], -1)
                chunk_matches = _match_best_priors(ious, start, assigner.min_pos_iou)
                matches = chunk_matches if matches is None else matches.maximum(chunk_matches)

        assigned = torch.where(max_ious >= assigner.pos_iou_thr, indices + 1, IGNORED_INDEX)
        # Where the two thresholds overlap, a prior is positive.
        assigned.masked_fill_(max_ious < min(assigner.neg_iou_thr, assigner.pos_iou_thr), 0)
        groups.append(
            assigned if matches is None else torch.where(matches > 0, matches.long(), assigned)
        )
    return _concatenate(groups).masked_fill_(is_excluded, IGNORED_INDEX)


def _match_best_priors(ious: Tensor, start: int, min_iou: float) -> Tensor:
    """Return, for each prior, the last object that no other prior overlaps more, or 0.

    `ious` is `(B, G, N)`, and is overwritten. Its objects are numbered from `start + 1`.
    """
    best_ious = ious.amax(2, keepdim=True)
    numbers = torch.arange(start + 1, start + 1 + ious.shape[1], device=ious.device)
    return ious.eq_(best_ious).mul_(numbers[:, None] * (best_ious >= min_iou)).amax(1)


def _compute_max_overlaps(
    priors: Tensor, regions: PaddedBoxes, mode: str, is_relative_to_priors: bool = True
) -> Tensor:
    """Return the `(B, N)` largest overlap of each prior with a region of its image."""
    groups = []
    for _, group_priors, chunks in _iter_chunks(priors, regions):
        maxima = None
        for _, boxes in chunks:
            pair = (group_priors, boxes) if is_relative_to_priors else (boxes, group_priors)
            chunk_maxima = compute_overlaps(*pair, mode).amax(1)
            maxima = chunk_maxima if maxima is None else maxima.maximum(chunk_maxima)
        groups.append(maxima)
    return _concatenate(groups)


def _iter_chunks(
    priors: Tensor, padded: PaddedBoxes
) -> Iterator[tuple[slice, Tensor, list[tuple[int, Tensor]]]]:
    """Split the pairs of `(4, B, N)` priors and boxes into chunks of bounded size.

    Yield a slice of images, their `(4, b, 1, N)` priors, and their chunks. A chunk is the index of
    its first box and `(4, b, g, 1)` boxes. Only a single crowded image has several.
    """
    max_overlaps = MAX_CPU_OVERLAPS if priors.is_cpu else MAX_GPU_OVERLAPS
    max_boxes = max(max_overlaps // priors.shape[2], 1)
    counts, boxes = [max(count, 1) for count in padded.counts], padded.boxes.movedim(2, 0)
    first = 0
    for end in range(1, len(counts) + 1):
        if end < len(counts) and (end + 1 - first) * max(counts[first : end + 1]) <= max_boxes:
            continue
        images, first = slice(first, end), end
        chunks = boxes[:, images, : max(counts[images]), None].split(max_boxes, 2)
        group_priors = priors if priors.shape[1] == 1 else priors[:, images]
        yield images, group_priors[:, :, None], [(i * max_boxes, c) for i, c in enumerate(chunks)]


def _concatenate(tensors: list[Any]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tensors)

"""mmdet's assigners, with ignored regions that are neither positives nor negatives.

They take the upstream arguments. The upstream `ignore_iof_thr` has two defects: it has no effect in
an image without a labeled object, and it removes the positives of a labeled object that lies inside
an ignored region.
"""

from typing import Any

from mmdet.models import task_modules as upstream
from mmengine.structures import InstanceData

IGNORED_INDEX = -1


class MaxIoUAssigner(upstream.MaxIoUAssigner):
    """The assigner of an RPN, of an R-CNN head and of each cascade stage."""

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
        **kwargs: Any,
    ) -> upstream.AssignResult:
        result = super().assign(pred_instances, gt_instances, None, **kwargs)
        _mark_ignored(self, result, pred_instances, gt_instances, gt_instances_ignore)
        return result


class ATSSAssigner(upstream.ATSSAssigner):
    """The assigner of ATSS."""

    def assign(
        self,
        pred_instances: InstanceData,
        num_level_priors: list[int],
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
    ) -> upstream.AssignResult:
        result = super().assign(pred_instances, num_level_priors, gt_instances, None)
        _mark_ignored(self, result, pred_instances, gt_instances, gt_instances_ignore)
        return result


def _mark_ignored(
    assigner: Any,
    result: upstream.AssignResult,
    pred_instances: InstanceData,
    gt_instances: InstanceData,
    ignored_instances: InstanceData | None,
) -> None:
    """Assign `IGNORED_INDEX`, in place, to priors that an ignored region covers.

    A positive is kept unless it matches the region both by `ignore_iof_thr` in IoU and better than
    it matches its assigned object.
    """
    threshold, priors = assigner.ignore_iof_thr, pred_instances.priors
    if threshold <= 0 or not ignored_instances or len(priors) == 0:
        return
    regions, compute_overlaps = ignored_instances.bboxes, assigner.iou_calculator
    if getattr(assigner, "ignore_wrt_candidates", True):
        coverage = compute_overlaps(priors, regions, mode="iof").amax(1)
    else:
        coverage = compute_overlaps(regions, priors, mode="iof").amax(0)
    is_ignored = coverage >= threshold

    positive_indices = (is_ignored & (result.gt_inds > 0)).nonzero().flatten()
    if len(positive_indices):
        positives = priors[positive_indices]
        objects = gt_instances.bboxes[result.gt_inds[positive_indices] - 1]
        object_iou = compute_overlaps(positives, objects, is_aligned=True)
        region_iou = compute_overlaps(positives, regions).amax(1)
        is_ignored[positive_indices] = (region_iou >= threshold) & (region_iou > object_iou)
    result.gt_inds[is_ignored] = IGNORED_INDEX
    result.labels[is_ignored] = IGNORED_INDEX

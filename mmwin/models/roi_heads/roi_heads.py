"""The RoI heads of Faster, Mask and Cascade R-CNN, which train on all images at once."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from mmdet import models as upstream
from torch import Tensor

from mmwin.models.roi_heads import batched_loss, rcnn_heads
from mmwin.models.task_modules.batched_assignment import can_assign_batch
from mmwin.models.task_modules.batched_sampling import can_sample_batch
from mmwin.ops.boxes import is_supported_coder
from mmwin.ops.fused.dispatch import get_fallback_reason
from mmwin.ops.fused.guards import is_unpatched

_BOX_HEADS = (
    rcnn_heads.ConvFCBBoxHead,
    rcnn_heads.Shared2FCBBoxHead,
    upstream.Shared4Conv1FCBBoxHead,
)


class Stage(NamedTuple):
    """The parts of a standard RoI head, or of one stage of a cascade."""

    assigner: Any
    sampler: Any
    cfg: Any
    box_head: Any
    mask_head: Any  # None in a detector without masks
    run_box_head: Callable[..., dict[str, Tensor]]
    run_mask_head: Callable[..., dict[str, Tensor]]


class StandardRoIHead(upstream.StandardRoIHead):
    """The RoI head of Faster and Mask R-CNN."""

    def loss(
        self, x: Sequence[Tensor], rpn_results_list: list[Any], batch_data_samples: list[Any]
    ) -> dict[str, Tensor]:
        stage = Stage(
            self.bbox_assigner,
            self.bbox_sampler,
            self.train_cfg,
            self.bbox_head if self.with_bbox else None,
            self.mask_head if self.with_mask else None,
            self._bbox_forward,
            self._mask_forward,
        )
        inputs = x, rpn_results_list, batch_data_samples
        if not _can_batch(self, [stage], *inputs):
            return super().loss(*inputs)
        return _compute_stage_losses([stage], *inputs)[0]


class CascadeRoIHead(upstream.CascadeRoIHead):
    """The RoI head of Cascade R-CNN."""

    def loss(
        self, x: Sequence[Tensor], rpn_results_list: list[Any], batch_data_samples: list[Any]
    ) -> dict[str, Tensor]:
        stages = [
            Stage(
                self.bbox_assigner[i],
                self.bbox_sampler[i],
                self.train_cfg[i],
                self.bbox_head[i],
                self.mask_head[i] if self.with_mask else None,
                partial(self._bbox_forward, i),
                partial(self._mask_forward, i),
            )
            for i in range(self.num_stages)
        ]
        inputs = x, rpn_results_list, batch_data_samples
        if not _can_batch(self, stages, *inputs):
            return super().loss(*inputs)
        return {
            f"s{i}.{name}": value * self.stage_loss_weights[i] if "loss" in name else value
            for i, losses in enumerate(_compute_stage_losses(stages, *inputs))
            for name, value in losses.items()
        }


def _can_batch(
    roi_head: Any,
    stages: list[Stage],
    x: Sequence[Tensor],
    proposals: list[Any],
    samples: list[Any],
) -> bool:
    return (
        get_fallback_reason(x[0]) is None
        and is_unpatched(roi_head, StandardRoIHead, CascadeRoIHead)
        and not (roi_head.with_shared_head or (roi_head.with_mask and roi_head.share_roi_extractor))
        and len(proposals) == len(samples)
        and all(isinstance(p.bboxes, Tensor) and p.bboxes.shape[1:] == (4,) for p in proposals)
        and all(_can_batch_stage(stage, samples) for stage in stages)
    )


def _can_batch_stage(stage: Stage, samples: list[Any]) -> bool:
    """The heads may have hooks, because they are called as modules."""
    box_head = stage.box_head
    return (
        can_assign_batch(stage.assigner, samples)
        and can_sample_batch(stage.sampler)
        and is_unpatched(box_head, *_BOX_HEADS)
        and (box_head.with_cls and box_head.with_reg)
        and not (box_head.custom_activation or box_head.custom_cls_channels)
        and is_supported_coder(box_head.bbox_coder)
        and (
            stage.mask_head is None
            or (
                is_unpatched(stage.mask_head, rcnn_heads.FCNMaskHead)
                and rcnn_heads.has_bitmap_masks([sample.gt_instances for sample in samples])
            )
        )
    )


def _compute_stage_losses(
    stages: list[Stage], x: Sequence[Tensor], rpn_results: list[Any], samples: list[Any]
) -> list[dict[str, Tensor]]:
    """Return the losses of each stage, up to the first one that samples no RoI."""
    x = rcnn_heads.prepare_feature_maps(x)
    ground_truth = batched_loss.GroundTruth.from_samples(samples)
    proposals = batched_loss.Proposals.from_list([result.bboxes for result in rpn_results])
    stage_losses = []
    for stage in stages:
        sample = batched_loss.sample_rois(stage.assigner, stage.sampler, proposals, ground_truth)
        outputs = stage.run_box_head(x, sample.rois)
        losses = batched_loss.compute_box_losses(
            stage.box_head, outputs, sample, ground_truth.objects, stage.cfg
        )
        if stage.mask_head is not None:
            logits = stage.run_mask_head(x, sample.rois[: len(sample.labels)])["mask_preds"]
            losses["loss_mask"] = batched_loss.compute_mask_loss(
                stage.mask_head, logits, sample, ground_truth, stage.cfg
            )
        stage_losses.append(losses)
        if stage is stages[-1] or not len(sample.rois):
            break
        proposals = batched_loss.refine_proposals(stage.box_head, outputs, sample, ground_truth)
    return stage_losses

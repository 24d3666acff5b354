"""The export wrapper of a detector: its layers, joined by exportable post-processing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torchvision.ops import box_iou

from mmwin.export.wrappers.base import (
    RELATIVE_TOLERANCE,
    ExportWrapper,
    Tensors,
    pad_as_preprocessor,
)
from mmwin.export.wrappers.detection_checks import require_exportable
from mmwin.export.wrappers.detection_ops import (
    append_dummy_box,
    decode_boxes,
    exceeds_min_size,
    flatten_predictions,
)
from mmwin.export.wrappers.detection_selection import PADDING_SCORE, DynamicSelector, StaticSelector
from mmwin.predict.detection import DEFAULT_SCORE_THR
from mmwin.utils.model import get_cascade_stages

NMS_CANDIDATES_PER_DETECTION = 200
"""NMS receives the top `max_per_img` times this many candidates; with static shapes, all."""
MIN_MATCH_FRACTION = 0.9
"""The fraction of detections that must match. Rounding can flip NMS between near-equal boxes."""


class DetectionExportWrapper(ExportWrapper):
    task = "detection"
    supports_batches = False
    min_checked_side = 31  # On smaller images all scores tie, so NMS's result is arbitrary.

    def __init__(self, model: nn.Module) -> None:
        require_exportable(model)
        super().__init__(model)
        self.is_two_stage = hasattr(model, "roi_head")
        self.with_masks = self.is_two_stage and self.model.roi_head.with_mask
        self.test_cfg = (
            self.model.roi_head.test_cfg if self.is_two_stage else self.model.bbox_head.test_cfg
        )
        self.max_detections: int = self.test_cfg["max_per_img"]
        self.options = {"score_thr": torch.tensor([float(self.test_cfg.get("score_thr", 0))])}
        names = ["boxes", "scores", "labels", *(["masks"] if self.with_masks else [])]
        self.outputs = {name: {0: "detections"} for name in names}
        self.score_thr = float(
            getattr(model, "dataset_meta", {}).get("score_thr", DEFAULT_SCORE_THR)
        )
        self.selector = DynamicSelector()

    def fix_shapes(self) -> None:
        """Give each output `max_per_img` rows. Padding rows have the score -1."""
        super().fix_shapes()
        self.selector = StaticSelector()

    @staticmethod
    def supports_model(model: nn.Module) -> bool:
        return any(cls.__name__ == "BaseDetector" for cls in type(model).__mro__)

    def get_metadata(self) -> dict[str, Any]:
        # Imported here because it requires mmdet.
        from mmwin.predict.backends.pytorch.detection import get_settings

        return get_settings(self.model) | dict(tile_size=self.model.test_cfg.get("tile_size"))

    def forward(self, images: Tensor, *options: Tensor) -> Tensors:
        [score_thr] = options
        height, width = (torch.full((1,), side, dtype=torch.float32) for side in images.shape[2:])
        box_limits = torch.cat([width, height, width, height])
        feature_maps = self._extract_features(images)
        get_candidates = (
            self._get_roi_candidates if self.is_two_stage else self._get_anchor_candidates
        )
        boxes, scores, labels = get_candidates(feature_maps, box_limits, score_thr)
        keep_indices, scores = self.selector.apply_nms(
            boxes, scores, self.test_cfg["nms"], self.max_detections, labels
        )
        outputs = (
            boxes[keep_indices],
            scores.masked_fill(scores < 0, PADDING_SCORE),
            labels[keep_indices],
        )
        return (
            (*outputs, self._predict_masks(feature_maps, outputs[0], outputs[2]))
            if self.with_masks
            else outputs
        )

    def _extract_features(self, images: Tensor) -> Tensors:
        return self.model.extract_feat(pad_as_preprocessor(images, self.model))

    def _get_anchor_candidates(
        self, feature_maps: Tensors, box_limits: Tensor, score_thr: Tensor
    ) -> Tensors:
        """Return a one-stage detector's boxes, scores and labels before NMS."""
        head, levels = self.model.bbox_head, []
        for level, (logits, deltas, *centerness) in enumerate(
            zip(*head(feature_maps), strict=True)
        ):
            scores = flatten_predictions(logits, head.num_classes).sigmoid().flatten()
            candidate_indices, scores = self.selector.select_where(scores, scores > score_thr)
            order, scores = self.selector.select_top(scores, self.test_cfg["nms_pre"])
            anchor_indices, labels = (
                candidate_indices[order] // head.num_classes,
                candidate_indices[order] % head.num_classes,
            )
            for factors in centerness:
                scores = scores * flatten_predictions(factors, 1)[anchor_indices, 0].sigmoid()
            levels.append(
                (_decode_anchors(head, level, deltas, anchor_indices, box_limits), scores, labels)
            )
        boxes, scores, labels = map(torch.cat, zip(*levels, strict=True))
        is_valid = exceeds_min_size(boxes, self.test_cfg.get("min_bbox_size", -1))
        valid_indices, scores = self.selector.select_where(scores, is_valid)
        return boxes[valid_indices], scores, labels[valid_indices]

    def _predict_proposals(self, feature_maps: Tensors, box_limits: Tensor) -> Tensors:
        """Return the RPN's boxes and scores."""
        head, selector, levels = self.model.rpn_head, self.selector, []
        test_cfg = head.test_cfg
        count = min(test_cfg["nms_pre"], test_cfg["max_per_img"])
        for level, (logits, deltas) in enumerate(zip(*head(feature_maps), strict=True)):
            scores = flatten_predictions(logits, 1)[:, 0].sigmoid()
            anchor_indices, scores = selector.select_top(scores, test_cfg["nms_pre"])
            boxes = _decode_anchors(head, level, deltas, anchor_indices, box_limits)
            is_valid = exceeds_min_size(boxes, test_cfg.get("min_bbox_size", -1))
            valid_indices, scores = selector.select_where(scores, is_valid)
            keep_indices, scores = selector.apply_nms(
                boxes[valid_indices], scores, test_cfg["nms"], count
            )
            levels.append((boxes[valid_indices[keep_indices]], scores))
        boxes, scores = map(torch.cat, zip(*levels, strict=True))
        order, scores = selector.select_top(scores, test_cfg["max_per_img"])
        return boxes[order], scores

    def _get_roi_candidates(
        self, feature_maps: Tensors, box_limits: Tensor, score_thr: Tensor
    ) -> Tensors:
        """Return a two-stage detector's boxes, scores and labels before NMS.

        A cascade averages the logits of its stages.
        """
        roi_head, stage_logits = self.model.roi_head, []
        proposals, proposal_scores = self._predict_proposals(feature_maps, box_limits)
        boxes = append_dummy_box(proposals)
        heads = get_cascade_stages(roi_head.bbox_head)
        for extractor, head in zip(
            get_cascade_stages(roi_head.bbox_roi_extractor), heads, strict=True
        ):
            logits, deltas = head(self.selector.pool_features(extractor, feature_maps, boxes))
            stage_logits.append(logits)
            if head is not heads[-1]:
                class_deltas = _select_class_deltas(deltas, logits[:, :-1].argmax(1), head)
                boxes = decode_boxes(head.bbox_coder, boxes, class_deltas, box_limits)
        scores = torch.stack(stage_logits).mean(0).softmax(1)[:-1, :-1]
        if isinstance(self.selector, StaticSelector):
            scores = scores.masked_fill(proposal_scores[:, None] < 0, PADDING_SCORE)
        candidate_indices, scores = self.selector.select_where(
            scores.flatten(), scores.flatten() > score_thr
        )
        if not isinstance(self.selector, StaticSelector):
            order, scores = self.selector.select_top(
                scores, NMS_CANDIDATES_PER_DETECTION * self.max_detections
            )
            candidate_indices = candidate_indices[order]
        roi_indices, labels = (
            candidate_indices // head.num_classes,
            candidate_indices % head.num_classes,
        )
        class_deltas = deltas.reshape(-1, 4)[
            roi_indices if head.reg_class_agnostic else candidate_indices
        ]
        return (
            decode_boxes(head.bbox_coder, boxes[roi_indices], class_deltas, box_limits),
            scores,
            labels,
        )

    def _predict_masks(self, feature_maps: Tensors, boxes: Tensor, labels: Tensor) -> Tensor:
        """Return `(detections, 28, 28)` probabilities, averaged over a cascade's stages."""
        roi_head, masks = self.model.roi_head, []
        heads = get_cascade_stages(roi_head.mask_head)
        for extractor, head in zip(
            get_cascade_stages(roi_head.mask_roi_extractor), heads, strict=True
        ):
            logits = head(
                self.selector.pool_features(extractor, feature_maps, append_dummy_box(boxes))
            )
            masks.append(_select_class_masks(logits, labels, head))
        return torch.stack(masks).mean(0)

    def get_check_options(self) -> list[Tensors]:
        """Return `score_thr` 0, at which any input gives detections, and 1, at which none does."""
        return [(torch.zeros(1),), (torch.ones(1),)]

    def compute_reference(self, images: Tensor, *options: Tensor) -> Tensors:
        """Return the detections of mmdet's own prediction code."""
        from mmdet.structures import DetDataSample
        from mmdet.structures.bbox import bbox2roi

        self.test_cfg["score_thr"] = float(options[0])
        size = tuple(images.shape[2:])
        samples = [DetDataSample(metainfo=dict(img_shape=size, ori_shape=size))]
        feature_maps = self._extract_features(images)
        instances: InstanceData
        if self.is_two_stage:
            roi_head, proposals = (
                self.model.roi_head,
                self.model.rpn_head.predict(feature_maps, samples),
            )
            [instances] = roi_head.predict_bbox(
                feature_maps, [samples[0].metainfo], proposals, self.test_cfg
            )
        else:
            [instances] = self.model.bbox_head.predict(feature_maps, samples)
        outputs = instances.bboxes, instances.scores, instances.labels
        if not (self.with_masks and len(instances)):
            return outputs
        rois, heads = bbox2roi([instances.bboxes]), get_cascade_stages(roi_head.mask_head)
        masks = [
            _select_class_masks(
                head(extractor(feature_maps[: extractor.num_inputs], rois)), instances.labels, head
            )
            for extractor, head in zip(
                get_cascade_stages(roi_head.mask_roi_extractor), heads, strict=True
            )
        ]
        return (*outputs, torch.stack(masks).mean(0))

    def get_result_tensors(self, result: Any) -> Tensors:
        arrays = [result.boxes, result.scores, result.labels]
        if self.with_masks:
            arrays.append(np.array([mask.parts[0].values for mask in result.masks or ()]))
        return tuple(map(torch.tensor, arrays))

    def get_prediction_options(self) -> Tensors:
        return (torch.tensor([self.score_thr]),)

    def compute_difference(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
        """Return the largest score difference among the matching detections."""
        actual = _filter_by_score(actual, 0)
        count = max(len(actual[0]), len(expected[0]))
        if count == 0:
            return 0.0
        distances = torch.cdist(actual[0], expected[0], p=torch.inf)
        actual_indices, expected_indices = (
            ((distances < 0.1) & (actual[2][:, None] == expected[2])).nonzero().T
        )
        errors = (actual[1][actual_indices] - expected[1][expected_indices]).abs()
        is_match = errors <= RELATIVE_TOLERANCE
        if self.with_masks and len(actual_indices):
            is_match &= (actual[3][actual_indices] - expected[3][expected_indices]).abs().amax(
                (1, 2)
            ) <= 0.01
        match_count = min(
            len(actual_indices[is_match].unique()), len(expected_indices[is_match].unique())
        )
        if match_count < MIN_MATCH_FRACTION * count:
            raise ValueError(f"only {match_count} of {count} detections match PyTorch's")
        return float(errors[is_match].max())

    def compute_agreement(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
        """Return the fraction of both sides' detections at `score_thr` that the other has too."""
        actual, expected = (
            _filter_by_score(outputs, self.score_thr) for outputs in (actual, expected)
        )
        is_match = (box_iou(actual[0], expected[0]) >= 0.75) & (actual[2][:, None] == expected[2])
        is_common = torch.cat([is_match.any(1), is_match.any(0)])
        return float(is_common.float().mean()) if len(is_common) else np.nan


def _filter_by_score(outputs: Sequence[Tensor], score_thr: float) -> Tensors:
    return tuple(output[outputs[1] >= score_thr] for output in outputs)


def _decode_anchors(
    head: Any, level: int, deltas: Tensor, anchor_indices: Tensor, box_limits: Tensor
) -> Tensor:
    """Decode the boxes at `anchor_indices` of one level of a dense head."""
    priors = head.prior_generator.single_level_grid_priors(deltas.shape[2:], level, device="cpu")
    return decode_boxes(
        head.bbox_coder,
        priors[anchor_indices],
        flatten_predictions(deltas, 4)[anchor_indices],
        box_limits,
    )


def _select_class_deltas(deltas: Tensor, labels: Tensor, head: Any) -> Tensor:
    if head.reg_class_agnostic:
        return deltas
    return deltas.gather(1, 4 * labels[:, None] + torch.arange(4))


def _select_class_masks(logits: Tensor, labels: Tensor, head: Any) -> Tensor:
    """Return the mask probabilities of each label. Rows of `logits` past the last are dropped."""
    row_indices = torch.arange(labels.shape[0])
    mask_indices = row_indices if head.class_agnostic else row_indices * head.num_classes + labels
    return logits.flatten(0, 1).index_select(0, mask_indices).sigmoid()

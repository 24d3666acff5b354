"""Multi-scale and flip testing for the boxes and masks of the R-CNN family."""

from typing import Any

import torch
from mmengine import ConfigDict
from mmengine.model import BaseTTAModel
from mmengine.structures import InstanceData
from torch import Tensor

from mmwin.errors import InvalidArgumentError
from mmwin.registry import MODELS

#: The axes that each direction of `RandomFlip` mirrors. 0 is x, and 1 is y.
FLIP_AXES = dict(horizontal=(0,), vertical=(1,), diagonal=(0, 1))


@MODELS.register_module()
class RCNNTTAModel(BaseTTAModel):
    """Averages the predictions of Faster R-CNN, Mask R-CNN, Cascade R-CNN or HTC over views.

    The proposals of all views are merged by NMS, and every view scores and refines each of them.
    The mean boxes and scores pass through the detector's own NMS. Every view then predicts the
    masks of the resulting detections, which are averaged too.

    Args:
        module: The detector, or its config.
        tta_cfg: Values that replace those of the detector's `test_cfg.rcnn` in the final NMS:
            `score_thr`, `nms` and `max_per_img`.
        data_preprocessor: Replaces the one in the config `module`.
    """

    def __init__(
        self, module: Any, tta_cfg: dict[str, Any] | None = None, data_preprocessor: Any = None
    ) -> None:
        from mmwin.models.detectors.rcnn_inference import is_supported_rcnn  # imports mmdet

        super().__init__(module, data_preprocessor)
        if not is_supported_rcnn(self.module):
            raise InvalidArgumentError(
                "RCNNTTAModel: `module` must predict as Faster R-CNN, Mask R-CNN, Cascade R-CNN or "
                f"HTC does, but this {type(self.module).__name__} or one of its heads does not. "
                "Set tta_model to another class."
            )
        self.tta_cfg = dict(tta_cfg or {})
        if unknown_keys := self.tta_cfg.keys() - {"score_thr", "nms", "max_per_img"}:
            raise InvalidArgumentError(
                "RCNNTTAModel: `tta_cfg` accepts score_thr, nms and max_per_img, got "
                f"{', '.join(sorted(unknown_keys))}."
            )

    def test_step(self, data: dict[str, list], *, as_rle: bool = False) -> list[Any]:
        """Predict `data`, whose values hold one batch per view. `as_rle` is `attach_masks`'s."""
        from mmwin.models.detectors import rcnn_inference as rcnn

        detector, views = self.module, []
        for batch in zip(*data.values(), strict=True):
            inputs = detector.data_preprocessor(dict(zip(data, batch, strict=True)), False)
            views.append(
                rcnn.RCNNFeatures.extract(detector, inputs["inputs"], inputs["data_samples"])
            )
        samples, detections = views[0].samples, self._predict_boxes(views)
        if not detector.roi_head.with_mask:
            for instances, sample in zip(detections, samples, strict=True):
                instances.bboxes = rcnn.rescale_boxes(instances.bboxes, sample)
            return detector.add_pred_to_datasample(samples, detections)

        boxes = [instances.bboxes for instances in detections]
        labels = [instances.labels for instances in detections]
        view_masks = [
            view.predict_masks(_map_to_view(boxes, samples, view), labels) for view in views
        ]
        for i, sample in enumerate(samples):
            masks = [
                masks[i].flip([2 - axis for axis in _get_flip_axes(view.samples[i])])
                for view, masks in zip(views, view_masks, strict=True)
            ]
            detections[i] = rcnn.attach_masks(
                detector.roi_head, detections[i], rcnn.average_tensors(masks), sample, as_rle=as_rle
            )
        return detector.add_pred_to_datasample(samples, detections)

    def merge_preds(self, data_samples_list: Any) -> list[Any]:
        raise NotImplementedError("RCNNTTAModel merges the views within `test_step`.")

    def _predict_boxes(self, views: list[Any]) -> list[InstanceData]:
        """Return each image's detections, in the first view's unflipped pixels."""
        from mmdet.models.layers import multiclass_nms

        samples, proposals = views[0].samples, self._merge_proposals(views)
        view_outputs = [
            view.predict_boxes(
                [InstanceData(bboxes=boxes) for boxes in _map_to_view(proposals, samples, view)],
                test_cfg=None,
            )
            for view in views
        ]
        cfg, detections = ConfigDict({**self.module.roi_head.test_cfg, **self.tta_cfg}), []
        for i, sample in enumerate(samples):
            boxes = sum(
                _map_from_view(outputs[i].bboxes, sample, view.samples[i])
                for view, outputs in zip(views, view_outputs, strict=True)
            )
            scores = sum(outputs[i].scores for outputs in view_outputs)
            kept, labels = multiclass_nms(
                boxes / len(views), scores / len(views), cfg.score_thr, cfg.nms, cfg.max_per_img
            )
            detections.append(InstanceData(bboxes=kept[:, :4], scores=kept[:, 4], labels=labels))
        return detections

    def _merge_proposals(self, views: list[Any]) -> list[Tensor]:
        """Return each image's `(N, 4)` proposals, in the first view's unflipped pixels."""
        from mmcv.ops import nms

        view_proposals, merged = [view.predict_proposals() for view in views], []
        for i, sample in enumerate(views[0].samples):
            boxes = torch.cat(
                [
                    _map_from_view(proposals[i].bboxes, sample, view.samples[i])
                    for view, proposals in zip(views, view_proposals, strict=True)
                ]
            )
            if len(views) > 1 and len(boxes):
                cfg = self.module.rpn_head.test_cfg
                scores = torch.cat([proposals[i].scores for proposals in view_proposals])
                _, keep_indices = nms(boxes.float(), scores.float(), cfg.nms.iou_threshold)
                boxes = boxes[keep_indices[: cfg.max_per_img]]
            merged.append(boxes)
        return merged


def _map_to_view(boxes: list[Tensor], references: list[Any], view: Any) -> list[Tensor]:
    """Map each image's boxes from the unflipped pixels of its sample in `references` to `view`."""
    return [
        _flip_boxes(_scale_boxes(image_boxes, reference, sample), sample)
        for image_boxes, reference, sample in zip(boxes, references, view.samples, strict=True)
    ]


def _map_from_view(boxes: Tensor, reference: Any, sample: Any) -> Tensor:
    """Map `(N, 4 * K)` boxes from the pixels of `sample` to the unflipped ones of `reference`."""
    unflipped = _flip_boxes(boxes.reshape(-1, 4), sample)
    return _scale_boxes(unflipped, sample, reference).view(boxes.shape)


def _scale_boxes(boxes: Tensor, source: Any, target: Any) -> Tensor:
    ratios = [new / old for old, new in zip(source.scale_factor, target.scale_factor, strict=True)]
    return boxes * boxes.new_tensor(ratios * 2)


def _flip_boxes(boxes: Tensor, sample: Any) -> Tensor:
    flipped = boxes.clone()
    for axis in _get_flip_axes(sample):
        flipped[:, axis::2] = sample.img_shape[1 - axis] - boxes[:, axis::2].flip(1)
    return flipped


def _get_flip_axes(sample: Any) -> tuple[int, ...]:
    return FLIP_AXES[sample.flip_direction] if sample.get("flip") else ()

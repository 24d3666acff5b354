"""mmdet's R-CNN inference in separate steps, which compute only the predicted class's mask."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from mmcv.cnn import Conv2d
from mmdet import models as upstream
from mmdet.structures.bbox import bbox2roi
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmwin.ops.fused import guards
from mmwin.ops.mask_rle import encode_masks
from mmwin.utils.device import upload_tensor
from mmwin.utils.library_code import is_library_code
from mmwin.utils.model import get_cascade_stages

_ROI_HEADS = (upstream.StandardRoIHead, upstream.CascadeRoIHead, upstream.HybridTaskCascadeRoIHead)


@dataclass(frozen=True)
class RCNNFeatures:
    """The feature maps of a batch, and the steps of `detector` that read them."""

    detector: Any
    samples: list[Any]
    levels: Sequence[Tensor]
    roi_options: dict[str, Any]
    """HTC's `semantic_feat`. It is empty for the other RoI heads."""

    @classmethod
    def extract(cls, detector: Any, images: Tensor, samples: list[Any]) -> "RCNNFeatures":
        levels, head, options = detector.extract_feat(images), detector.roi_head, {}
        if isinstance(head, upstream.HybridTaskCascadeRoIHead):
            options["semantic_feat"] = head.semantic_head(levels)[1] if head.with_semantic else None
        return cls(detector, samples, levels, options)

    def predict_proposals(self) -> list[InstanceData]:
        if self.samples[0].get("proposals") is not None:
            return [sample.proposals for sample in self.samples]
        return self.detector.rpn_head.predict(self.levels, self.samples, rescale=False)

    def predict_boxes(self, proposals: list[InstanceData], test_cfg: Any) -> list[InstanceData]:
        """Return the detections in input pixels, or without `test_cfg` every class's boxes."""
        metas = [sample.metainfo for sample in self.samples]
        return self.detector.roi_head.predict_bbox(
            self.levels, metas, proposals, rcnn_test_cfg=test_cfg, rescale=False, **self.roi_options
        )

    def predict_masks(self, boxes: list[Tensor], labels: list[Tensor]) -> Sequence[Tensor]:
        """Return each image's `(N, h, w)` mask probabilities, for its `boxes` and `labels`."""
        head, rois, all_labels = self.detector.roi_head, bbox2roi(boxes), torch.cat(labels)
        if not len(rois):
            return [rois.new_zeros(0, 1, 1)] * len(boxes)
        with _select_mask_classes(head, all_labels):
            if isinstance(head, upstream.HybridTaskCascadeRoIHead):
                stages = head._mask_forward(
                    -1, self.levels, rois, training=False, **self.roi_options
                )["mask_preds"]
            elif isinstance(head, upstream.CascadeRoIHead):
                stages = [
                    head._mask_forward(stage, self.levels, rois)["mask_preds"]
                    for stage in range(head.num_stages)
                ]
            else:
                stages = [head._mask_forward(self.levels, rois)["mask_preds"]]
        probabilities = [_gather_class(logits, all_labels).float().sigmoid() for logits in stages]
        return average_tensors(probabilities).split([len(image_boxes) for image_boxes in boxes])


def is_supported_rcnn(detector: Any) -> bool:
    """Return whether `detector` predicts as Faster R-CNN, Mask R-CNN, Cascade R-CNN or HTC does."""
    if not _inherits_methods(detector, [upstream.TwoStageDetector], "predict"):
        return False
    head = detector.roi_head
    return _inherits_methods(head, _ROI_HEADS, "predict", "predict_bbox", "predict_mask") and all(
        _inherits_methods(
            mask_head, [upstream.FCNMaskHead], "predict_by_feat", "_predict_by_feat_single"
        )
        for mask_head in (get_cascade_stages(head.mask_head) if head.with_mask else ())
    )


def predict_with_masks(
    detector: Any, images: Tensor, samples: list[Any], *, as_rle: bool
) -> list[Any]:
    """Compute `detector.predict` for a supported R-CNN with a mask head. See `attach_masks`."""
    features = RCNNFeatures.extract(detector, images, samples)
    detections = features.predict_boxes(features.predict_proposals(), detector.roi_head.test_cfg)
    masks = features.predict_masks(
        [instances.bboxes for instances in detections],
        [instances.labels for instances in detections],
    )
    results = [
        attach_masks(detector.roi_head, instances, probabilities, sample, as_rle=as_rle)
        for instances, probabilities, sample in zip(detections, masks, samples, strict=True)
    ]
    return detector.add_pred_to_datasample(samples, results)


def attach_masks(
    roi_head: Any, instances: InstanceData, probabilities: Tensor, sample: Any, *, as_rle: bool
) -> InstanceData:
    """Return `instances` in the pixels of the original image, with `masks`.

    Args:
        roi_head: The head that predicted `instances`.
        instances: One image's detections, in input pixels.
        probabilities: `(N, h, w)`: their masks.
        sample: The image's data sample.
        as_rle: Return the instances on the CPU, with a list of RLEs instead of `(N, H, W)` bitmaps.
            mmdet's soft masks, for a `mask_thr_binary` that is not positive, remain bitmaps.
    """
    threshold = roi_head.test_cfg.mask_thr_binary
    if as_rle and threshold > 0:
        boxes = rescale_boxes(instances.bboxes, sample)
        masks = encode_masks(probabilities, boxes, tuple(sample.ori_shape[:2]), threshold)
        instances.bboxes = boxes
        instances = instances.cpu()
        instances.masks = masks
        return instances
    labels, instances.labels = instances.labels, torch.zeros_like(instances.labels)
    [instances] = get_cascade_stages(roi_head.mask_head)[-1].predict_by_feat(
        [probabilities[:, None]],
        [instances],
        [sample.metainfo],
        roi_head.test_cfg,
        rescale=True,
        activate_map=True,
    )
    instances.labels = labels
    return instances


def rescale_boxes(boxes: Tensor, sample: Any) -> Tensor:
    """Map `(N, 4)` boxes from input pixels to the pixels of `sample`'s original image."""
    scales = torch.tensor([*sample.scale_factor] * 2, dtype=boxes.dtype)
    return boxes / upload_tensor(scales, boxes.device)


def average_tensors(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.stack(list(tensors)).mean(0)


def _inherits_methods(module: Any, classes: Sequence[type], *names: str) -> bool:
    """Return whether each of `module`'s methods `names` is that of one of `classes`."""
    return all(
        getattr(getattr(module, name, None), "__func__", None)
        in [getattr(cls, name) for cls in classes]
        for name in names
    )


@contextmanager
def _select_mask_classes(roi_head: Any, labels: Tensor) -> Iterator[None]:
    """Make the mask heads output only the channels `labels`, unless a user may read the others."""
    with ExitStack() as stack:
        for head in get_cascade_stages(roi_head.mask_head):
            callables = [roi_head._mask_forward, head.forward, *head._forward_hooks.values()]
            if (
                all(map(is_library_code, callables))
                and not head.class_agnostic
                and _is_pointwise_conv(head.conv_logits)
            ):
                forward = partial(_convolve_classes, head.conv_logits, labels)
                stack.enter_context(patch.object(head.conv_logits, "forward", forward))
        yield


def _is_pointwise_conv(conv: Any) -> bool:
    """Return whether `conv` is an unmodified 1×1 convolution with a bias."""
    return (
        any(guards.is_unmodified(conv, cls) for cls in (nn.Conv2d, Conv2d))
        and (conv.kernel_size, conv.stride, conv.padding) == ((1, 1), (1, 1), (0, 0))
        and conv.groups == 1
        and conv.bias is not None
    )


def _convolve_classes(conv: nn.Conv2d, labels: Tensor, x: Tensor) -> Tensor:
    """Return `(N, 1, h, w)`: for each `x[i]`, the channel `labels[i]` of the 1×1 `conv`."""
    assert conv.bias is not None
    weights, biases = conv.weight.flatten(1)[labels, None], conv.bias[labels, None, None]
    return torch.baddbmm(biases, weights, x.flatten(2)).unflatten(2, x.shape[2:])


def _gather_class(logits: Tensor, labels: Tensor) -> Tensor:
    if logits.shape[1] == 1:
        return logits[:, 0]
    return logits[torch.arange(len(labels), device=labels.device), labels]

"""Check that `DetectionExportWrapper` implements every module and setting of a detector.

Each `_check_*` generator yields the names of the unsupported parts.
"""

from collections.abc import Iterator
from typing import Any

from torch import nn

from mmwin.errors import InvalidArgumentError
from mmwin.utils.model import get_cascade_stages

DETECTORS = {"FasterRCNN", "MaskRCNN", "CascadeRCNN", "ATSS", "RetinaNet"}
BOX_HEADS = {"BBoxHead", "ConvFCBBoxHead", "Shared2FCBBoxHead", "Shared4Conv1FCBBoxHead"}
NMS_SETTINGS = {"type", "iou_threshold", "class_agnostic", "split_thr"}


def require_exportable(model: nn.Module) -> None:
    if unsupported_part := next(_iter_unsupported_parts(model), None):
        raise InvalidArgumentError(
            f"Cannot export this {type(model).__name__} because of its {unsupported_part}. Faster, "
            "Mask and Cascade R-CNN, ATSS and RetinaNet are supported with their default modules. "
            "For any detector, `backbone` exports the feature maps."
        )


def _iter_unsupported_parts(model: Any) -> Iterator[str]:
    """Yield the unsupported parts. Take only the first: later checks assume that it passed."""
    yield from _check_type(model, *DETECTORS)
    if not hasattr(model, "roi_head"):
        yield from _check_dense_head(model.bbox_head, "ATSSHead", "RetinaHead")
        # MMDetection measures this size in the original image, whose scale the graph lacks.
        if (min_size := model.bbox_head.test_cfg.get("min_bbox_size", 0)) > 0:
            yield f"test_cfg.min_bbox_size={min_size}"
        return
    yield from _check_dense_head(getattr(model, "rpn_head", None), "RPNHead")
    head = model.roi_head
    yield from _check_type(head, "StandardRoIHead", "CascadeRoIHead")
    yield from _check_nms(head.test_cfg)
    if head.with_shared_head:
        yield "shared head"
    extractors = get_cascade_stages(head.bbox_roi_extractor)
    for box_head in get_cascade_stages(head.bbox_head):
        yield from _check_type(box_head, *BOX_HEADS)
        yield from _check_box_coder(box_head)
    if head.with_mask:
        extractors += get_cascade_stages(head.mask_roi_extractor)
        for mask_head in get_cascade_stages(head.mask_head):
            yield from _check_type(mask_head, "FCNMaskHead")
    for extractor in extractors:
        yield from _check_type(extractor, "SingleRoIExtractor")
        for layer in extractor.roi_layers:
            yield from _check_type(layer, "RoIAlign")
            if layer.pool_mode != "avg":
                yield "RoIAlign with pool_mode='max'"


def _check_dense_head(head: Any, *type_names: str) -> Iterator[str]:
    yield from _check_type(head, *type_names)
    yield from _check_box_coder(head)
    yield from _check_nms(head.test_cfg)
    if not head.use_sigmoid_cls:
        yield f"{type(head).__name__} with a softmax"
    if head.test_cfg.get("nms_pre", -1) < 1:
        yield "test_cfg without nms_pre"


def _check_box_coder(head: Any) -> Iterator[str]:
    yield from _check_type(head.bbox_coder, "DeltaXYWHBBoxCoder")
    if head.bbox_coder.add_ctr_clamp:
        yield "add_ctr_clamp"
    if getattr(head.loss_cls, "custom_cls_channels", False):
        yield type(head.loss_cls).__name__


def _check_nms(test_cfg: Any) -> Iterator[str]:
    nms_config = test_cfg["nms"]
    if nms_config.get("type", "nms") != "nms" or not set(nms_config) <= NMS_SETTINGS:
        yield f"nms={dict(nms_config)}"
    if test_cfg["max_per_img"] < 1:
        yield "test_cfg without max_per_img"


def _check_type(module: Any, *type_names: str) -> Iterator[str]:
    """Accept mmwin's subclasses, which compute their parent's function, but no other subclass."""
    upstream_class = next(
        cls for cls in type(module).__mro__ if not cls.__module__.startswith("mmwin.")
    )
    if upstream_class.__name__ not in type_names or not upstream_class.__module__.startswith(
        ("mmdet.", "mmcv.")
    ):
        yield type(module).__name__

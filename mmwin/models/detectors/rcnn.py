"""R-CNN detectors whose feature maps stay channels-last from the backbone through the heads."""

from typing import Any

from mmdet import models as upstream
from torch import Tensor

from mmwin.models.backbones.hierarchical import HierarchicalBackbone
from mmwin.models.layers.cpu_optimized import Module, is_mmwin_head
from mmwin.ops.fused.dispatch import get_fallback_reason
from mmwin.utils.model import get_cascade_stages


class ChannelsLastMixin(Module):
    """Spares the backbone its copy to contiguous NCHW, only while the detector calls it.

    Any other caller gets contiguous feature maps, because mmcv's compiled operators misread others.
    """

    def extract_feat(self, batch_inputs: Tensor) -> Any:
        backbone = self.backbone
        if not isinstance(backbone, HierarchicalBackbone) or get_fallback_reason(batch_inputs):
            return super().extract_feat(batch_inputs)
        backbone.channels_last = is_mmwin_head(getattr(self, "neck", None))
        try:
            return super().extract_feat(batch_inputs)
        finally:
            backbone.channels_last = False


class FasterRCNN(ChannelsLastMixin, upstream.FasterRCNN):
    """mmdet's `FasterRCNN`, with channels-last feature maps."""


class MaskRCNN(ChannelsLastMixin, upstream.MaskRCNN):
    """mmdet's `MaskRCNN`, with channels-last feature maps."""


class CascadeRCNN(ChannelsLastMixin, upstream.CascadeRCNN):
    """mmdet's `CascadeRCNN`, with channels-last feature maps."""


_OPTIMIZED_CLASSES = {cls.__bases__[-1]: cls for cls in (FasterRCNN, MaskRCNN, CascadeRCNN)}


def enable_channels_last(detector: Any) -> None:
    """Convert `detector` in place, if it is an R-CNN whose neck and heads are all mmwin's."""
    if type(detector) not in _OPTIMIZED_CLASSES or not is_mmwin_head(detector.roi_head):
        return
    heads: list[Any] = [getattr(detector, name, None) for name in ("neck", "rpn_head")]
    for child in detector.roi_head.children():
        heads += get_cascade_stages(child)
    if all(map(is_mmwin_head, heads)):
        detector.__class__ = _OPTIMIZED_CLASSES[type(detector)]
        for head in heads:
            head.channels_last = True

"""The optimized subclass of mmdet's feature pyramid network."""

from mmdet import models as upstream

from mmwin.models.layers.cpu_optimized import CpuOptimizedMixin


class FPN(CpuOptimizedMixin, upstream.FPN):
    """mmdet's `FPN` on the optimized CPU operators."""

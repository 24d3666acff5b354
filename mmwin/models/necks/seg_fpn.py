"""The optimized subclass of mmseg's feature pyramid network, the neck of Semantic FPN."""

from mmseg import models as upstream

from mmwin.models.layers.cpu_optimized import CpuOptimizedMixin


class SegFPN(CpuOptimizedMixin, upstream.FPN):
    """mmseg's `FPN`, which differs from mmdet's, on the optimized CPU operators."""

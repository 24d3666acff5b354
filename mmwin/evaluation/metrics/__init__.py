"""The registered metrics."""

from typing import Any

from mmengine.evaluator import BaseMetric

from mmwin.errors import require_packages
from mmwin.evaluation.metrics.dnd_submission import DNDSubmission
from mmwin.evaluation.metrics.dump_results import DumpDetResults
from mmwin.evaluation.metrics.restoration import PSNR, SSIM, AlignedPSNRSSIM
from mmwin.registry import METRICS

__all__ = ["PSNR", "SSIM", "AlignedPSNRSSIM", "DNDSubmission", "DumpDetResults"]


@METRICS.register_module("CocoMetric")
def _build_coco_metric(**arguments: Any) -> BaseMetric:
    """Import the metric on demand: it needs mmdet, which is optional and slow to import."""
    require_packages("mmdet")
    from mmwin.evaluation.metrics.coco import CocoMetric

    return CocoMetric(**arguments)

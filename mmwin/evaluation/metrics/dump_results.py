"""Pickle a detector's predictions, with RLE masks."""

from collections.abc import Sequence
from typing import Any

from mmengine.evaluator import DumpResults
from torch import Tensor

from mmwin.registry import METRICS
from mmwin.structures.rle import compress_rle, encode_mask

GROUND_TRUTH_KEYS = ("gt_instances", "ignored_instances", "gt_panoptic_seg")


@METRICS.register_module()
class DumpDetResults(DumpResults):
    """Writes the same file as mmdet's `DumpDetResults`, and also accepts RLE masks from tiling."""

    def process(self, data_batch: Any, predictions: Sequence[dict]) -> None:
        samples = (
            {key: sample[key] for key in sample if key not in GROUND_TRUTH_KEYS}
            for sample in predictions
        )
        super().process(data_batch, [encode_predicted_masks(sample) for sample in samples])


def encode_predicted_masks(sample: dict[str, Any]) -> dict[str, Any]:
    """Return a data sample's dict with its predicted masks as compressed RLE."""
    instances = sample.get("pred_instances", {})
    masks = instances.get("masks")
    if isinstance(masks, Tensor):
        masks = [encode_mask(mask) for mask in masks.cpu().numpy()]
    elif isinstance(masks, list):
        masks = [compress_rle(mask) for mask in masks]
    else:
        return sample
    return sample | dict(pred_instances=instances | dict(masks=masks))

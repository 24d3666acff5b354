"""Make mmseg's `IoUMetric` count pixels exactly.

mmseg counts with `torch.histc` in float32, whose bins stop growing at 2**24, and then sums the
images in float32 too. With int64 counts, its sums over the dataset are exact as well.
"""

from types import ModuleType

import torch
from torch import Tensor

#: The number of pixels that are converted to int64 at a time, which bounds the memory.
CHUNK_SIZE = 2**22


def apply_patch(iou_metric: ModuleType) -> None:
    iou_metric.IoUMetric.intersect_and_union = staticmethod(count_pixels)


def count_pixels(
    pred_label: Tensor, label: Tensor, num_classes: int, ignore_index: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return each class's intersection, union, predicted and ground truth areas, as int64.

    The parameters are mmseg's. As in mmseg, a value outside `range(num_classes)` is in no class.
    """
    if pred_label.shape != label.shape:
        raise ValueError(
            f"pred_label has shape {tuple(pred_label.shape)}, but label has {tuple(label.shape)}. "
            "Each mask must have the size of its image."
        )
    counts = torch.zeros(3, num_classes, dtype=torch.int64, device=label.device)
    chunks = (labels.flatten().split(CHUNK_SIZE) for labels in (pred_label, label))
    for predicted, ground_truth in zip(*chunks, strict=True):
        predicted, ground_truth = predicted.long(), ground_truth.long()
        is_labeled = ground_truth != ignore_index
        selections = (
            (ground_truth, is_labeled & (predicted == ground_truth)),
            (predicted, is_labeled),
            (ground_truth, is_labeled),
        )
        for row, (values, is_selected) in zip(counts, selections, strict=True):
            is_counted = is_selected & (values >= 0) & (values < num_classes)
            bins = values.masked_fill(~is_counted, num_classes)
            row += torch.bincount(bins, minlength=num_classes + 1)[:num_classes]
    intersection, predicted_count, ground_truth_count = counts.cpu()
    return (
        intersection,
        predicted_count + ground_truth_count - intersection,
        predicted_count,
        ground_truth_count,
    )

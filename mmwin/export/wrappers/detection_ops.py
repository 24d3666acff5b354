"""Detection post-processing without Python control flow that depends on a size or a count.

Boxes are `(..., 4)` tensors of (x1, y1, x2, y2) in pixels of the input.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor


def flatten_predictions(predictions: Tensor, value_count: int) -> Tensor:
    """Reshape `(1, anchors * value_count, H, W)` to `(H * W * anchors, value_count)`."""
    return predictions.permute(0, 2, 3, 1).reshape(-1, value_count)


def get_true_indices(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0]


def select_top_k(scores: Tensor, count: int) -> Tensor:
    """Return the indices of the `count` highest non-negative scores, or of all if fewer."""
    values, indices = F.pad(scores, (0, count), value=-1.0).topk(count)
    return indices.index_select(0, get_true_indices(values >= 0))


def decode_boxes(coder: Any, priors: Tensor, deltas: Tensor, box_limits: Tensor) -> Tensor:
    """Apply `deltas` to `priors` as DeltaXYWHBBoxCoder does, and clip to (W, H, W, H) limits."""
    deltas = deltas * torch.tensor(coder.stds) + torch.tensor(coder.means)
    top_left, bottom_right = priors[..., :2], priors[..., 2:]
    max_log_ratio = math.log(1000 / 16)
    center = (top_left + bottom_right) * 0.5 + (bottom_right - top_left) * deltas[..., :2]
    half_size = (
        (bottom_right - top_left) * deltas[..., 2:].clamp(-max_log_ratio, max_log_ratio).exp() * 0.5
    )
    boxes = torch.cat([center - half_size, center + half_size], -1)
    return boxes.clamp(min=0.0).minimum(box_limits) if coder.clip_border else boxes


def exceeds_min_size(boxes: Tensor, min_size: float) -> Tensor:
    sides = boxes[:, 2:] - boxes[:, :2]
    return (sides[:, 0] > min_size) & (sides[:, 1] > min_size)


def nms(boxes: Tensor, scores: Tensor, nms_config: Any, labels: Tensor | None = None) -> Tensor:
    """Return the indices of the kept boxes. Boxes are offset by label, so NMS is per class."""
    if labels is not None and not nms_config.get("class_agnostic"):
        extent = append_dummy_box(boxes).max() + 1
        boxes = boxes + (labels.to(boxes.dtype) * extent)[:, None]
    return torchvision.ops.nms(boxes, scores, float(nms_config["iou_threshold"]))


def append_dummy_box(boxes: Tensor) -> Tensor:
    """Append a zero box, so that the heads never get an empty batch, which runtimes mishandle."""
    return F.pad(boxes, (0, 0, 0, 1))


def pool_roi_features(extractor: Any, feature_maps: Sequence[Tensor], boxes: Tensor) -> Tensor:
    """Pool each box from the level for its size, as SingleRoIExtractor does."""
    rois = F.pad(boxes, (1, 0))  # Prepend the batch index 0.
    if len(extractor.roi_layers) == 1:
        return align_rois(extractor.roi_layers[0], feature_maps[0], rois)
    levels = extractor.map_roi_levels(rois, len(extractor.roi_layers))
    indices_by_level = [
        get_true_indices(levels == level) for level in range(len(extractor.roi_layers))
    ]
    level_inputs = zip(extractor.roi_layers, feature_maps, indices_by_level, strict=False)
    pooled = torch.cat(
        [align_rois(layer, x, rois.index_select(0, indices)) for layer, x, indices in level_inputs]
    )
    order = torch.cat(indices_by_level)
    inverse_order = torch.zeros_like(levels).index_put((order,), torch.arange(order.shape[0]))
    return pooled.index_select(0, inverse_order)


def align_rois(layer: Any, features: Tensor, rois: Tensor) -> Tensor:
    arguments = (*layer.output_size, layer.sampling_ratio, layer.aligned)
    return torch.ops.torchvision.roi_align(features, rois, layer.spatial_scale, *arguments)

"""The region proposals of all images and levels at once."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from mmcv.ops.nms import NMSop
from mmengine.structures import InstanceData
from torch import Tensor

from mmwin.ops.boxes import clip_boxes, decode_boxes, gather_boxes, promote_to_float32
from mmwin.utils.device import upload_tensor


def can_select_proposals(cfg: Any) -> bool:
    """Return whether `select_proposals` supports the settings `cfg`."""
    nms_cfg = cfg.get("nms") or {}
    return (
        nms_cfg.get("type", "nms") == "nms"
        and nms_cfg.keys() - {"type"} == {"iou_threshold"}
        and cfg.get("max_per_img", 0) > 0
    )


def select_proposals(
    head: Any,
    outputs: Sequence[Sequence[Tensor]],
    anchors: Tensor,
    image_metas: Sequence[dict[str, Any]],
    cfg: Any,
) -> list[InstanceData]:
    """Return mmdet's proposals. The host waits for each image's NMS, and once more.

    Args:
        head: The RPN head, for its box coder and its activation.
        outputs: Its NCHW logits for each level, and its box deltas for each level.
        anchors: `(N, 4)`, for all levels.
        image_metas: Each image's metadata.
        cfg: Settings that `can_select_proposals` accepts.
    """
    logits, deltas = (
        promote_to_float32(concatenate_levels(maps).detach()).view(len(maps[0]), len(anchors), -1)
        for maps in outputs
    )
    scores = (logits.sigmoid() if head.use_sigmoid_cls else logits.softmax(2))[..., 0]

    anchor_counts = [x.shape[2] * x.shape[3] * head.num_base_priors for x in outputs[0]]
    level_indices = [
        _find_best_anchors(level, cfg.get("nms_pre", -1))
        for level in scores.split(anchor_counts, 1)
    ]
    level_sizes = [indices.shape[1] for indices in level_indices]
    level_table = torch.tensor([*enumerate(accumulate([0, *anchor_counts[:-1]]))], device="cpu")
    level_table = level_table.repeat_interleave(torch.tensor(level_sizes, device="cpu"), 0)
    levels, level_starts = upload_tensor(level_table, scores.device).T
    indices = torch.cat(level_indices, 1) + level_starts
    scores = scores.gather(1, indices)
    boxes = decode_boxes(head.bbox_coder, anchors[indices], gather_boxes(deltas, indices))
    boxes = clip_boxes(boxes, image_metas)

    min_size = cfg.get("min_bbox_size", -1)
    is_dropped = None
    if min_size >= 0:
        is_dropped = ~((boxes[..., 2:] - boxes[..., :2]).amin(2) > min_size)
        boxes.masked_fill_(is_dropped[..., None], 0)  # An empty box suppresses nothing.
    is_removed = _find_suppressed(boxes, scores, levels, level_sizes, cfg.nms["iou_threshold"])
    if is_dropped is not None:
        is_removed |= is_dropped

    scores, order = scores.masked_fill_(is_removed, -1).sort(dim=1, descending=True, stable=True)
    scores, order = scores[:, : cfg.max_per_img], order[:, : cfg.max_per_img]
    boxes, labels = gather_boxes(boxes, order), torch.zeros_like(order)
    counts = (scores.cpu() != -1).sum(1).tolist()
    return [
        InstanceData(bboxes=boxes[i, :count], scores=scores[i, :count], labels=labels[i, :count])
        for i, count in enumerate(counts)
    ]


def concatenate_levels(feature_maps: Sequence[Tensor]) -> Tensor:
    """Join NCHW maps into `(B, P, C)`, where P counts the pixels of all levels."""
    return torch.cat([x.permute(0, 2, 3, 1).flatten(1, 2) for x in feature_maps], 1)


def _find_best_anchors(scores: Tensor, max_count: int) -> Tensor:
    """Return the indices of the `max_count` highest of the `(B, N)` scores, or of all if it is -1.

    Uniform areas have many equal scores, and `topk` would order them differently from mmdet.
    """
    if 0 < max_count < scores.shape[1]:
        return scores.sort(dim=1, descending=True).indices[:, :max_count]
    return torch.arange(scores.shape[1], device=scores.device).expand_as(scores)


def _find_suppressed(
    boxes: Tensor, scores: Tensor, levels: Tensor, level_sizes: list[int], iou_threshold: float
) -> Tensor:
    """Return which of the `(B, N, 4)` boxes NMS suppresses within their image and level.

    The cost of NMS is quadratic, so a CPU runs it for each level. A GPU runs it for each image,
    because each call synchronizes. The levels are offset as in mmcv, which also rounds them alike.
    """
    boxes = boxes + levels[:, None] * (boxes.amax((1, 2), keepdim=True) + 1)
    boundaries = [0, *accumulate(level_sizes)] if boxes.is_cpu else [0, len(levels)]
    is_suppressed = torch.ones_like(scores, dtype=torch.bool)
    for image in range(len(boxes)):
        for start, end in pairwise(boundaries):
            group = image, slice(start, end)
            # No pixel offset, score threshold or limit. mmcv's `nms` would also gather the boxes.
            keep_indices = NMSop.apply(boxes[group], scores[group], iou_threshold, 0, 0, -1)
            is_suppressed[group].index_fill_(0, keep_indices, False)
    return is_suppressed

"""Box arithmetic for a whole batch, without a synchronization.

A box is x1, y1, x2 and y2. Each function rounds as mmdet's does, because the assigner compares
overlaps for equality.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.task_modules import DeltaXYWHBBoxCoder
from torch import Tensor

from mmwin.ops.fused.guards import is_unpatched
from mmwin.utils.device import upload_tensor

MIN_AREA = 1e-6  # of the denominator of an overlap
MAX_LOG_SCALE = abs(math.log(16 / 1000))  # of a decoded box's side, relative to its prior's


def pad_and_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Stack `(N_i, ...)` tensors into `(B, N, ...)`, padded with zeros. N is at least 1."""
    length = max(1, *map(len, tensors))
    zeros = tensors[0].new_zeros(length, *tensors[0].shape[1:])
    pieces = [piece for tensor in tensors for piece in (tensor, zeros[len(tensor) :])]
    return torch.cat(pieces).unflatten(0, (len(tensors), length))


def gather_boxes(boxes: Tensor, indices: Tensor) -> Tensor:
    """Return the `(B, K, 4)` rows of `(B, N, 4)` `boxes` at the `(B, K)` `indices`."""
    return boxes.gather(1, indices[..., None].expand(-1, -1, 4))


def compute_overlaps(boxes: Tensor, other_boxes: Tensor, mode: str = "iou") -> Tensor:
    """Return the overlaps of two `(4, ...)` tensors of boxes, which are broadcast together.

    The intersection is divided by the union if `mode` is "iou", and by the area of `boxes` if it is
    "iof". With the coordinates in the first dimension, each operator reads contiguous memory.
    """
    sides = torch.minimum(boxes[2:], other_boxes[2:])
    sides.sub_(torch.maximum(boxes[:2], other_boxes[:2])).clamp_(min=0)
    intersection = sides[0] * sides[1]
    area = compute_areas(boxes)
    if mode == "iou":
        area = (area + compute_areas(other_boxes)).sub_(intersection)
    return intersection.div_(area.to(intersection.dtype).clamp_(min=MIN_AREA))


def compute_areas(boxes: Tensor) -> Tensor:
    """Return the areas of `(4, ...)` boxes."""
    width, height = boxes[2:] - boxes[:2]
    return width * height


def is_supported_coder(coder: Any) -> bool:
    """Return whether `encode_boxes`, `decode_boxes` and `clip_boxes` are equivalent to `coder`."""
    return (
        is_unpatched(coder, DeltaXYWHBBoxCoder)
        and coder.clip_border
        and not (coder.add_ctr_clamp or coder.use_box_type)
    )


def encode_boxes(coder: Any, priors: Tensor, boxes: Tensor) -> Tensor:
    """Return the float32 deltas from `(..., 4)` `priors` to `boxes`, for a `DeltaXYWHBBoxCoder`."""
    top_left, bottom_right = torch.stack([priors, boxes]).float().chunk(2, -1)
    prior_center, center = (top_left + bottom_right) * 0.5
    prior_size, size = bottom_right - top_left
    deltas = torch.cat([(center - prior_center) / prior_size, (size / prior_size).log()], -1)
    if any(coder.means):
        deltas = deltas - upload_values(coder.means, deltas)
    if any(std != 1 for std in coder.stds):
        deltas = deltas / upload_values(coder.stds, deltas)
    return deltas


def decode_boxes(coder: Any, priors: Tensor, deltas: Tensor) -> Tensor:
    """Apply `(..., 4)` `deltas` to `priors`, for a `DeltaXYWHBBoxCoder`. Nothing is clipped."""
    if any(std != 1 for std in coder.stds):
        deltas = deltas * upload_values(coder.stds, deltas)
    if any(coder.means):
        deltas = deltas + upload_values(coder.means, deltas)
    top_left, bottom_right = priors.chunk(2, -1)
    offset, log_scale = deltas.chunk(2, -1)
    prior_size = bottom_right - top_left
    center = torch.add(prior_size * offset, top_left + bottom_right, alpha=0.5)
    size = prior_size * log_scale.clamp(-MAX_LOG_SCALE, MAX_LOG_SCALE).exp()
    return torch.cat([center.sub(size, alpha=0.5), center.add(size, alpha=0.5)], -1)


def clip_boxes(boxes: Tensor, image_metas: Sequence[dict[str, Any]]) -> Tensor:
    """Clip `(B, N, 4)` boxes to the `img_shape` of each image."""
    limits = [[[meta["img_shape"][1], meta["img_shape"][0]] * 2] for meta in image_metas]
    return boxes.clamp(min=0).minimum(upload_values(limits, boxes))


def promote_to_float32(x: Tensor) -> Tensor:
    """Cast half precision up: bfloat16 rounds coordinates above 1,024 to a multiple of 8."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def upload_values(values: Sequence[Any], like: Tensor) -> Tensor:
    """Return `values` with the dtype and device of `like`, without a synchronization."""
    return upload_tensor(torch.tensor(values, dtype=like.dtype, device="cpu"), like.device)

"""A replacement for `mmcv._ext`, built on torchvision's operators and mmcv's Python code.

Names and signatures are those of the compiled module, which writes most results into output
arguments. Any other operator can be imported, and raises an error with its name when called.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmwin.compat.deformable_convolution import *  # noqa: F403
from mmwin.errors import MmwinError


def __getattr__(name: str) -> Callable[..., NoReturn]:
    if name.startswith("__"):
        raise AttributeError(name)
    return lambda *args, **kwargs: _raise_unsupported(name)


def _raise_unsupported(operator: str) -> NoReturn:
    raise MmwinError(
        f"The operator {operator} needs a compiled mmcv, and this one is mmcv-lite. "
        "mmwin's docs/install.md lists stacks that have one."
    )


def _import_torchvision_ops() -> Any:
    """Import torchvision's operators on first use, because the import takes about a second."""
    return import_module("torchvision.ops")


def get_compiler_version() -> str:
    return "not compiled"


get_compiling_cuda_version = get_compiler_version


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    if offset:
        boxes = boxes + boxes.new_tensor([0, 0, offset, offset])
    return _import_torchvision_ops().nms(boxes, scores, iou_threshold)


def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """Repeatedly select the highest-scoring box and decay the scores of overlapping boxes."""
    corners = boxes.detach().numpy()
    top_left, bottom_right = corners[:, :2], corners[:, 2:] + offset
    area = (bottom_right - top_left).prod(1)
    score = scores.detach().numpy().copy()
    remaining, keep_indices = np.arange(len(score)), []
    while len(remaining):
        index = score[remaining].argmax()
        top_index, remaining = remaining[index], np.delete(remaining, index)
        keep_indices.append(top_index)
        sides = np.minimum(bottom_right[remaining], bottom_right[top_index]) - np.maximum(
            top_left[remaining], top_left[top_index]
        )
        intersection = sides.clip(min=0).prod(1)
        iou = intersection / (area[remaining] + area[top_index] - intersection).clip(min=1e-12)
        if method == 2:  # Gaussian
            score[remaining] *= np.exp(-iou * iou / sigma)
        else:  # linear, or naive
            score[remaining] *= np.where(iou < iou_threshold, 1, 1 - iou if method == 1 else 0)
        remaining = remaining[score[remaining] >= min_score]
    dets[: len(keep_indices)] = torch.from_numpy(
        np.column_stack([corners[keep_indices], score[keep_indices]])
    )
    return torch.tensor(keep_indices, dtype=torch.long)


def roi_align_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    if pool_mode == 0:
        _raise_unsupported('RoIAlign with pool_mode="max"')
    size = (aligned_height, aligned_width)
    pooled = _import_torchvision_ops().roi_align(
        input, rois, size, spatial_scale, sampling_ratio, aligned
    )
    output.copy_(pooled)


def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_input: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    sizes = (aligned_height, aligned_width, *grad_input.shape)
    backward = torch.ops.torchvision._roi_align_backward
    grad_input.copy_(backward(grad_output, rois, spatial_scale, *sizes, sampling_ratio, aligned))


def _compute_focal_loss(input: Tensor, target: Tensor, weight: Tensor, **options: float) -> Tensor:
    """Return the (N, C) losses of logits (N, C) and labels (N,), where label C is background."""
    class_count = input.shape[1]
    one_hot = target[:, None] == torch.arange(class_count, device=target.device)
    loss = _import_torchvision_ops().sigmoid_focal_loss(input, one_hot.to(input), **options)
    return loss * F.pad(weight, (0, 1), value=1)[target, None] if len(weight) else loss


def sigmoid_focal_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor, output: Tensor, **options: float
) -> None:
    output.copy_(_compute_focal_loss(input, target, weight, **options))


def sigmoid_focal_loss_backward(
    input: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, **options: float
) -> None:
    _, grad = torch.autograd.functional.vjp(
        lambda logits: _compute_focal_loss(logits, target, weight, **options).sum(), input
    )
    grad_input.copy_(grad)


def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, starts: Tensor, points: Tensor, weights: Tensor, im2col_step: int
) -> Tensor:
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

    return multi_scale_deformable_attn_pytorch(value, shapes, points, weights)


def ms_deform_attn_backward(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    points: Tensor,
    weights: Tensor,
    grad_output: Tensor,
    *grad_inputs: Tensor,
    im2col_step: int,
) -> None:
    _, grads = torch.autograd.functional.vjp(
        lambda v, p, w: ms_deform_attn_forward(v, shapes, starts, p, w, im2col_step),
        (value, points, weights),
        grad_output,
    )
    for grad_input, grad in zip(grad_inputs, grads, strict=True):
        grad_input.copy_(grad)

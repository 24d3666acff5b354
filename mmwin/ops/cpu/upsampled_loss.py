"""Cross-entropy of upsampled logits, computed in chunks of rows to avoid materializing them."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmwin.ops.caching import cache_indices
from mmwin.ops.cpu.upsampling import compute_interpolation_weights
from mmwin.ops.derivatives import compute_reference_gradients, needs_reference_backward

CHUNK_ELEMENTS = 2**19  # upsampled logits per chunk


def upsampled_cross_entropy(
    logits: Tensor, labels: Tensor, align_corners: bool, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """Return the summed loss and the number of correctly classified pixels.

    The NCHW `logits` are resized bilinearly to the `(B, H, W)` `labels`. Pixels labeled
    `ignore_index` count toward neither result. On a GPU the whole map is one chunk, and nothing
    synchronizes.
    """
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    if not logits.is_cpu:
        loss_sum, upsampled = _compute_full_size_loss(logits, labels, align_corners, ignore_index)
        return loss_sum, ((upsampled.argmax(1) == labels) & (labels != ignore_index)).sum()
    with torch.autocast("cpu", enabled=False):
        return _UpsampledCrossEntropy.apply(logits, labels, align_corners, ignore_index)


def _compute_full_size_loss(
    logits: Tensor, labels: Tensor, align_corners: bool, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """Return the summed loss and the upsampled logits."""
    logits = F.interpolate(logits, labels.shape[1:], mode="bilinear", align_corners=align_corners)
    losses = F.cross_entropy(logits, labels, ignore_index=ignore_index, reduction="none")
    return losses.sum(), logits


@cache_indices
def _get_interpolation_matrix(
    input_size: int, output_size: int, align_corners: bool, dtype: torch.dtype
) -> Tensor:
    """Return the `(output_size, input_size)` matrix that upsamples along one axis."""
    index, weights = compute_interpolation_weights(input_size, output_size, align_corners, dtype)
    return weights.new_zeros(output_size, input_size).scatter_add_(1, index, weights)


class _UpsampledCrossEntropy(torch.autograd.Function):
    """Computes each chunk's gradient in the forward pass, while the chunk is in memory."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, labels: Tensor, align_corners: bool, ignore_index: int
    ) -> tuple[Tensor, Tensor]:
        class_count, (height, width) = logits.shape[1], labels.shape[1:]
        y_matrix = _get_interpolation_matrix(logits.shape[2], height, align_corners, logits.dtype)
        x_matrix = _get_interpolation_matrix(logits.shape[3], width, align_corners, logits.dtype)
        chunk_rows = max(1, CHUNK_ELEMENTS // (width * class_count))
        chunks = [slice(row, row + chunk_rows) for row in range(0, height, chunk_rows)]
        spans = [y_matrix[rows].any(0).nonzero()[[0, -1], 0].tolist() for rows in chunks]

        is_labeled = labels != ignore_index
        targets = labels * is_labeled
        grad = torch.empty_like(logits, memory_format=torch.channels_last)
        losses, correct_mask = logits.new_empty(labels.shape), torch.empty_like(is_labeled)
        for i, image in enumerate(logits):
            base2_logits = image.permute(1, 2, 0).contiguous() / math.log(2)
            x_upsampled = (x_matrix @ base2_logits).flatten(1)
            grad_x_upsampled = torch.zeros_like(x_upsampled)
            for rows, (first, last) in zip(chunks, spans, strict=True):
                y_weights, index = y_matrix[rows, first : last + 1], targets[i, rows, :, None]
                upsampled = y_weights @ x_upsampled[first : last + 1]
                upsampled = upsampled.view(-1, width, class_count)
                target_logits = upsampled.sub_(upsampled.amax(2, keepdim=True)).gather(2, index)
                exp_sum = upsampled.exp2_().sum(2, keepdim=True)
                is_correct = target_logits[..., 0] == 0
                may_tie = is_correct & (exp_sum[..., 0] >= 2)
                is_correct[may_tie] = upsampled[may_tie].argmax(1) == targets[i, rows][may_tie]
                losses[i, rows], correct_mask[i, rows] = (
                    (exp_sum.log2() - target_logits)[..., 0],
                    is_correct,
                )
                pixel_weights = is_labeled[i, rows, :, None].to(upsampled.dtype)
                upsampled.mul_(pixel_weights / exp_sum).scatter_add_(2, index, -pixel_weights)
                grad_x_upsampled[first : last + 1].addmm_(y_weights.t(), upsampled.flatten(1))
            grad[i] = (x_matrix.t() @ grad_x_upsampled.view(-1, width, class_count)).permute(
                2, 0, 1
            )
        ctx.reference_function = lambda logits, labels: _compute_full_size_loss(
            logits, labels, align_corners, ignore_index
        )[0]
        ctx.save_for_backward(grad, logits, labels)
        return losses.mul_(is_labeled).sum() * math.log(2), (correct_mask & is_labeled).sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        grad_logits, *inputs = ctx.saved_tensors
        if needs_reference_backward(grad):
            return (
                *compute_reference_gradients(ctx.reference_function, inputs, (True, False), grad),
                None,
                None,
            )
        return grad * grad_logits, None, None, None

"""Attention and its gradients by batched matrix multiplication, in cache-sized chunks of logits.

Logits are in base 2, because `exp2` is cheaper than `exp`. The attention weights are never
normalized; the much smaller output is divided instead.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmwin.ops.cpu.matmul import use_onednn_matmul
from mmwin.ops.fused.residual_branch import ExecutionConfig
from mmwin.ops.geometry import MASK_VALUE

LOG2_E = 1 / math.log(2)


def forward(
    qkv: Tensor, scale: float, bias: Tensor | None, mask: Tensor | None, config: ExecutionConfig
) -> tuple[Tensor, list[Any]]:
    """Map `(windows, N, 3, heads, d)` to `(windows, N, heads, d)` and the tensors to save."""
    if qkv.is_cpu and qkv.shape[1] < config.long_window_tokens and qkv.dtype != torch.float16:
        return _attend_short_windows(qkv, scale, bias, mask), [None]
    q, k, v = _split_and_scale_heads(qkv, scale)
    out, row_sums = torch.empty_like(q), q.new_empty(*q.shape[:2], 1)
    with _select_matmul_context(qkv, config):
        for heads, rows, weights, row_sum in _iter_attention_weights(
            q, k, qkv.shape[3], bias, mask, config.max_logits
        ):
            _bmm_into(weights, v[heads], out[heads, rows])
            row_sums[heads, rows] = row_sum
    result = qkv.new_empty(*qkv.shape[:2], *qkv.shape[3:])
    window_head_shape = -1, qkv.shape[3]
    torch.div(
        out.unflatten(0, window_head_shape),
        row_sums.unflatten(0, window_head_shape),
        out=result.transpose(1, 2),
    )
    return result, [result if qkv.shape[1] >= config.long_window_tokens else None]


def backward(
    grad: Tensor,
    qkv: Tensor,
    saved: list[Tensor],
    scale: float,
    bias: Tensor | None,
    mask: Tensor | None,
    config: ExecutionConfig,
    needs_bias: bool,
) -> tuple[Tensor, list[Tensor], Tensor | None]:
    """Return the forward output, the gradients of q, k and v, and the gradient of `bias`."""
    window_count, heads_per_window = qkv.shape[0], qkv.shape[3]
    saved = [out for out in saved if out is not None]
    q, k, v = inputs = _split_and_scale_heads(qkv, scale)
    grad = grad.transpose(1, 2).flatten(0, 1)
    out = saved[0].transpose(1, 2).flatten(0, 1) if saved else torch.empty_like(q)
    grad_q, grad_k, grad_v = grads = torch.empty_like(inputs)
    grad_bias = torch.zeros_like(bias) if bias is not None and needs_bias else None
    with _select_matmul_context(qkv, config):
        for heads, rows, weights, row_sum in _iter_attention_weights(
            q, k, heads_per_window, bias, mask, config.max_logits
        ):
            if not saved:
                _bmm_into(weights, v[heads], out[heads, rows]).div_(row_sum)
            scaled_grad = (grad[heads, rows] / row_sum).contiguous()
            mean = (scaled_grad * out[heads, rows]).sum(2, keepdim=True)
            grad_logits = (scaled_grad @ v[heads].mT).sub_(mean).mul_(weights)
            beta = int(rows.start > 0)
            grad_v[heads].baddbmm_(weights.mT, scaled_grad, beta=beta)
            grad_k[heads].baddbmm_(grad_logits.mT, q[heads, rows], beta=beta)
            _bmm_into(grad_logits, k[heads], grad_q[heads, rows])
            if grad_bias is not None:
                grad_bias[:, rows] += grad_logits.unflatten(0, (-1, heads_per_window)).sum(0)
    grad_q.mul_(scale)
    grad_k.div_(LOG2_E)
    out, *parts = (x.unflatten(0, (window_count, -1)).transpose(1, 2) for x in (out, *grads))
    return saved[0] if saved else out, parts, grad_bias


def _attend_short_windows(
    qkv: Tensor, scale: float, bias: Tensor | None, mask: Tensor | None
) -> Tensor:
    """Compute the output of `forward` with `scaled_dot_product_attention`."""
    bias = None if bias is None else bias[None].to(qkv.dtype)
    groups = [(qkv, bias)]
    if mask is not None:
        additive_mask = MASK_VALUE * mask.to(qkv.dtype)
        groups = [
            (qkv[: -len(mask)], bias),
            (qkv[-len(mask) :], additive_mask if bias is None else additive_mask + bias),
        ]
    outs = [
        F.scaled_dot_product_attention(q, k, v, attn_bias, scale=scale).transpose(1, 2)
        for part, attn_bias in groups
        if len(part)
        for q, k, v in [part.permute(2, 0, 3, 1, 4)]
    ]
    return outs[0] if len(outs) == 1 else torch.cat(outs)


def _select_matmul_context(qkv: Tensor, config: ExecutionConfig) -> AbstractContextManager[None]:
    logit_count = qkv.shape[0] * qkv.shape[3] * qkv.shape[1] ** 2
    return use_onednn_matmul(config.use_onednn and logit_count >= config.onednn_min_logits)


def _split_and_scale_heads(qkv: Tensor, scale: float) -> Tensor:
    """Return `(3, windows * heads, N, d)`, with the queries multiplied by `scale * LOG2_E`."""
    parts = qkv.permute(2, 0, 3, 1, 4).clone(memory_format=torch.contiguous_format).flatten(1, 2)
    parts[0].mul_(scale * LOG2_E)
    return parts


def _bmm_into(a: Tensor, b: Tensor, out: Tensor) -> Tensor:
    return torch.bmm(a, b, out=out) if out.is_contiguous() else out.copy_(a @ b)


def _iter_attention_weights(
    q: Tensor, k: Tensor, heads: int, bias: Tensor | None, mask: Tensor | None, max_logits: int
) -> Iterator[tuple[slice, slice, Tensor, Tensor]]:
    """Yield (head slice, query slice, unnormalized weights, row sums) for each chunk of logits."""
    head_count, token_count = q.shape[:2]
    head_multiple = 1 if bias is None and mask is None else heads
    chunk_heads = max(max_logits // (head_multiple * token_count * token_count), 1) * head_multiple
    chunk_heads = (
        -(-head_count // (-(-head_count // chunk_heads) * head_multiple)) * head_multiple
    )  # even chunk sizes
    query_count = min(token_count, max(2 * max_logits // (chunk_heads * token_count), 64))
    unmasked_count = head_count // heads - (0 if mask is None else len(mask))
    bias = None if bias is None else (bias * LOG2_E).to(q.dtype)
    limits = torch.finfo(q.dtype)

    def compute_logits(start: int, rows: slice) -> Tensor:
        logits = q[start : start + chunk_heads, rows] @ k[start : start + chunk_heads].mT
        if bias is not None:
            logits.unflatten(0, (-1, heads)).add_(bias[:, rows])
        first, last = (
            start // heads - unmasked_count,
            (start + len(logits)) // heads - unmasked_count,
        )
        if mask is not None and last > 0:
            chunk_mask = mask[max(first, 0) : last, :, rows].to(q.dtype)
            logits.unflatten(0, (-1, heads))[-len(chunk_mask) :].add_(
                chunk_mask, alpha=MASK_VALUE * LOG2_E
            )
        return logits

    # Subtracting the row maximum only prevents overflow and underflow. A CPU skips it while the row
    # sums stay in a safe range.
    subtract_max = not q.is_cpu or q.dtype == torch.float16
    for start in range(0, head_count, chunk_heads):
        for rows in (slice(row, row + query_count) for row in range(0, token_count, query_count)):
            if not subtract_max:
                weights = compute_logits(start, rows).exp2_()
                row_sum = weights.sum(2, keepdim=True)
                min_sum, max_sum = float(row_sum.min()), float(row_sum.max())
                subtract_max = not (limits.tiny**0.25 < min_sum and max_sum < limits.max**0.25)
            if subtract_max:
                weights = compute_logits(start, rows)
                weights = weights.sub_(weights.amax(2, keepdim=True)).exp2_()
                row_sum = weights.sum(2, keepdim=True)
            yield slice(start, start + chunk_heads), rows, weights, row_sum

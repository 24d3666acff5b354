"""Attention and its gradients with PyTorch's memory-efficient CUDA kernels.

The ATen operators are called directly. Of the kernels behind `scaled_dot_product_attention`, only
these compute a bias gradient, and cuDNN's, the default on recent GPUs, build an execution plan for
each new shape.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import torch
from torch import Tensor

from mmwin.ops.backend import supports_bfloat16
from mmwin.ops.fused.residual_branch import ExecutionConfig
from mmwin.ops.geometry import MASK_VALUE

aten = torch.ops.aten
MAX_WINDOWS_PER_LAUNCH = 65_535
BIAS_ROW_ALIGNMENT = 16  # in elements


def is_supported(qkv: Tensor) -> bool:
    return qkv.is_cuda and qkv.shape[4] % 8 == 0 and qkv.dtype in _get_supported_dtypes(qkv.device)


@cache
def _get_supported_dtypes(device: torch.device) -> tuple[torch.dtype, ...]:
    if torch.version.hip:
        return ()
    base_dtypes = torch.float32, torch.float16
    return (*base_dtypes, torch.bfloat16) if supports_bfloat16(device) else base_dtypes


def forward(
    qkv: Tensor, scale: float, bias: Tensor | None, mask: Tensor | None, config: ExecutionConfig
) -> tuple[Tensor, list[Tensor]]:
    """Map `(windows, N, 3, heads, d)` to `(windows, N, heads, d)` and the tensors to save."""
    kernel = aten._scaled_dot_product_efficient_attention.default
    results = [
        kernel(*inputs, True, scale=scale) for _, inputs in _iter_launch_inputs(qkv, bias, mask)
    ]
    out = _concatenate([result[0].transpose(1, 2) for result in results])
    # The last two tensors are the RNG state, which is unused without dropout.
    return out, [out, _concatenate([result[1] for result in results]), *results[0][2:]]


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
    out, lse, *rng_state = saved or forward(qkv, scale, bias, mask, config)[1]
    grads, grad_biases, grad_input_mask = [], [], (True, True, True, needs_bias)
    for windows, inputs in _iter_launch_inputs(qkv, bias, mask):
        *parts, grad_bias = aten._scaled_dot_product_efficient_attention_backward.default(
            grad[windows].transpose(1, 2),
            *inputs,
            out[windows].transpose(1, 2),
            lse[windows] if len(qkv) > MAX_WINDOWS_PER_LAUNCH else lse,
            *rng_state,
            0.0,
            grad_input_mask,
            scale=scale,
        )
        grads.append([part.transpose(1, 2) for part in parts])
        grad_biases += [grad_bias.sum(0, dtype=torch.float32)] if needs_bias else []
    grad_bias = sum(grad_biases[1:], grad_biases[0]) if needs_bias else None
    return out, [*map(_concatenate, zip(*grads, strict=True))], grad_bias


def _iter_launch_inputs(
    qkv: Tensor, bias: Tensor | None, mask: Tensor | None
) -> Iterator[tuple[slice, tuple[Tensor | None, ...]]]:
    """Yield each launch's slice of windows, and its (q, k, v, bias). `mask` covers all windows."""
    token_count, heads = qkv.shape[1], qkv.shape[3]
    for start in range(0, len(qkv), MAX_WINDOWS_PER_LAUNCH):
        windows = slice(start, start + MAX_WINDOWS_PER_LAUNCH)
        q, k, v = qkv[windows].permute(2, 0, 3, 1, 4).unbind()
        attn_bias = None
        if bias is not None or mask is not None:
            shape = 1 if mask is None else len(q), 1 if bias is None else heads, token_count
            attn_bias = qkv.new_empty(*shape, token_count + -token_count % BIAS_ROW_ALIGNMENT)[
                ..., :token_count
            ]
            if mask is None:
                attn_bias.copy_(bias)  # type: ignore[arg-type]
            elif bias is None:
                torch.mul(mask[windows], MASK_VALUE, out=attn_bias)
            else:
                torch.add(bias, mask[windows], alpha=MASK_VALUE, out=attn_bias)
            attn_bias = attn_bias.expand(len(q), heads, token_count, token_count)
        yield windows, (q, k, v, attn_bias)


def _concatenate(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))

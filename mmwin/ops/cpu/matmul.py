"""Float32 matrix multiplication with oneDNN, which ships with PyTorch.

PyTorch uses MKL by default. MKL does not use AVX-512 on AMD CPUs, where oneDNN is twice as fast.
"""

import platform
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmwin.ops.derivatives import compute_reference_gradients, needs_reference_backward


@cache
def has_onednn() -> bool:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and torch.backends.mkldnn.is_available()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, use_onednn: bool) -> Tensor:
    """Compute `F.linear` without autograd support, with oneDNN if `use_onednn` is True."""
    if not use_onednn:
        return F.linear(x, weight, bias)
    if not weight.t().is_contiguous():
        # A strided slice would use oneDNN's reference kernel, which is 500 times slower.
        weight = weight.contiguous()
    bias = None if bias is None else bias.contiguous()
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


class OneDNNLinear(torch.autograd.Function):
    """`F.linear` on oneDNN."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight, bias)
        return linear(x, weight, bias, True).detach()  # not a view, so in-place ReLU works

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, _), requires_grad = (saved := ctx.saved_tensors), ctx.needs_input_grad
        if needs_reference_backward(grad):
            return (*compute_reference_gradients(F.linear, saved, requires_grad, grad),)
        grad_rows = grad.reshape(-1, grad.shape[-1]).contiguous()
        with use_onednn_matmul():
            return (
                linear(grad_rows, weight.t(), None, True).view(x.shape)
                if requires_grad[0]
                else None,
                grad_rows.t() @ x.reshape(len(grad_rows), -1) if requires_grad[1] else None,
                grad_rows.sum(0) if requires_grad[2] else None,
            )


_lock = threading.Lock()
_saved_precisions: list[str] = []  # the previous setting of each open context, across all threads


def use_onednn_matmul(enabled: bool = True) -> AbstractContextManager[None]:
    """Return a context that runs `torch.mm` and `torch.bmm` on oneDNN, if that preserves precision.

    PyTorch dispatches them to oneDNN only when bfloat16 is allowed. oneDNN then uses bfloat16 only
    on CPUs with AMX, and float32 on all others. `_is_float32_preserved` verifies this.
    """
    return _allow_bfloat16_matmul() if enabled and _is_float32_preserved() else nullcontext()


@contextmanager
def _allow_bfloat16_matmul() -> Iterator[None]:
    with _lock:
        _saved_precisions.append(torch._C._get_fp32_precision_getter("mkldnn", "matmul"))
        torch._C._set_fp32_precision_setter("mkldnn", "matmul", "bf16")
    try:
        yield
    finally:
        with _lock:
            torch._C._set_fp32_precision_setter("mkldnn", "matmul", _saved_precisions.pop())


@cache
def _is_float32_preserved() -> bool:
    has_amx = getattr(torch._C._cpu, "_init_amx", None)
    if not hasattr(torch._C, "_set_fp32_precision_setter") or has_amx is None or has_amx():
        return False
    x = torch.linspace(1, 2, 2 * 256 * 256, dtype=torch.float32, device="cpu").view(2, 256, 256)
    identity = torch.eye(256, dtype=torch.float32, device="cpu").repeat(2, 1, 1)
    with _allow_bfloat16_matmul(), torch.autocast("cpu", enabled=False):
        return torch.equal(x @ identity, x) and torch.equal(x[0] @ identity[0], x[0])

"""Override `F.linear` and `F.conv2d` on a CPU with the fastest exact method, in any module.

The layers remain PyTorch's and are called as modules, so hooks, modifications and inspection tools
keep working. Only the two functions are overridden.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mmwin.ops import backend
from mmwin.ops.cpu.matmul import OneDNNLinear
from mmwin.ops.cpu.winograd import WinogradConv2d
from mmwin.ops.fused import dispatch


def use_cpu_ops(x: Tensor) -> AbstractContextManager[Any]:
    """Return a context that activates `linear` and `conv2d`, if the CPU fast paths support `x`."""
    return _CpuOpsMode() if can_use_cpu_ops(x) else nullcontext()


def can_use_cpu_ops(*tensors: Tensor | None) -> bool:
    """Return whether the CPU fast paths support all of `tensors`. None entries are ignored."""
    operands = [tensor for tensor in tensors if tensor is not None]
    return (
        dispatch.get_fallback_reason(operands[0]) is None
        and all(
            type(tensor) in dispatch.SUPPORTED_TENSOR_TYPES and tensor.is_cpu for tensor in operands
        )
        and dispatch.get_default_backend(operands[0].device).backend == "banded"
    )


def _is_full_precision(x: Tensor, *weights: Tensor | None) -> bool:
    """Return whether all tensors share one dtype, float32 or float64, and autocast is disabled."""
    return (
        x.dtype in (torch.float32, torch.float64)
        and all(weight is None or weight.dtype == x.dtype for weight in weights)
        and not backend.get_autocast_dtype(x.device)
    )


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear`, with oneDNN where that is faster."""
    if (
        can_use_cpu_ops(input, weight, bias)
        and _is_full_precision(input, weight, bias)
        and input.shape[-1:] == weight.shape[1:]
        and min(input.numel(), weight.numel())
        and dispatch.should_use_onednn(input, input.dtype)
    ):
        return OneDNNLinear.apply(input, weight, bias)
    return F.linear(input, weight, bias)


def conv2d(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, *args: Any, **kwargs: Any
) -> Tensor:
    """Compute `F.conv2d`, with Winograd where that is faster.

    On the fast path the result is `channels_last`, the fastest memory format for CPU convolutions.
    """
    if can_use_cpu_ops(input, weight, bias) and input.dim() == 4:
        input = input.contiguous(memory_format=torch.channels_last)
        if (
            weight.shape[1:] == (input.shape[1], 3, 3)
            and args == ((1, 1), (1, 1), (1, 1), 1)  # stride, padding, dilation and groups
            and _is_full_precision(input, weight, bias)
            and dispatch.should_use_winograd(input, weight)
        ):
            return WinogradConv2d.apply(
                input, weight, bias, dispatch.should_use_onednn(input, input.dtype)
            )
    return F.conv2d(input, weight, bias, *args, **kwargs)


class _CpuOpsMode(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return _OVERRIDES.get(func, func)(*args, **kwargs or {})


_OVERRIDES: dict[Any, Callable[..., Tensor]] = {F.linear: linear, F.conv2d: conv2d}

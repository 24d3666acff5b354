"""Forms of attention and depthwise convolution for `torch.compile`, for unmodified layers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmwin.ops import backend


def can_compile_to_sdpa(softmax: Any, dropout: Any) -> bool:
    """Return whether `scaled_dot_product_attention` may replace these two layers in a compiled
    graph.
    """
    return (
        _is_compiling_unmodified(softmax, nn.Softmax)
        and _is_compiling_unmodified(dropout, nn.Dropout)
        and softmax.dim == -1
        and not (dropout.training and dropout.p)
    )


def get_compilable_conv(conv: Any) -> Callable[[Tensor], Tensor]:
    """Return `conv`, or under Dynamo an equivalent that Inductor can fuse.

    The equivalent, for a depthwise 3×3 convolution only, is a sum of nine shifted multiplications.
    """
    # Export traces without Dynamo. In PyTorch 2.10, `is_exporting()` cannot distinguish the two.
    if not _is_compiling_unmodified(conv, nn.Conv2d) or not torch.compiler.is_dynamo_compiling():
        return conv
    settings = conv.weight.shape[1:], conv.stride, conv.padding, conv.dilation, conv.padding_mode
    is_supported = (
        settings == ((1, 3, 3), (1, 1), (1, 1), (1, 1), "zeros") and conv.bias is not None
    )
    return (
        partial(_convolve_by_shifts, conv)
        if is_supported and conv.groups == len(conv.weight)
        else conv
    )


def _convolve_by_shifts(conv: Any, x: Tensor) -> Tensor:
    (height, width), out = x.shape[2:], conv.bias
    padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
    for i in range(3):
        for j in range(3):
            out = out + padded[:, i : i + height, j : j + width] * conv.weight[:, 0, i, j]
    return out.to(x.dtype).permute(0, 3, 1, 2)


def _is_compiling_unmodified(module: nn.Module, cls: type) -> bool:
    """Return whether compiling, and the traceable checks of `guards.is_unmodified` pass."""
    if not (backend.is_compiling() and hasattr(torch.compiler, "is_exporting")):
        return False
    hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks
    is_unpatched = "forward" not in module.__dict__ and not any(
        len(hook_dict) for hook_dict in hooks
    )
    return type(module) is cls and is_unpatched

"""Higher-order derivatives of a fast path, computed from its reference implementation."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad


def needs_reference_backward(grad: Tensor) -> bool:
    """Return whether this backward pass is itself differentiated, or batched by `vmap`."""
    return torch.is_grad_enabled() or is_batched(grad) or forward_ad._current_level >= 0


def is_batched(grad: Tensor) -> bool:
    """Return whether this backward pass runs under either of PyTorch's `vmap` implementations."""
    return torch._C._are_functorch_transforms_active() or not torch._C._has_storage(grad)


def compute_reference_gradients(
    reference_function: Callable[..., Tensor],
    inputs: Sequence[Any],
    requires_grad: Sequence[bool],
    grad: Tensor,
) -> list[Tensor | None]:
    """Return the gradients of `reference_function(*inputs)`, with a graph if grad mode is enabled.

    `grad` is the gradient of the output. The result has one entry per input, which is None where
    `requires_grad` is False.
    """
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # One input may depend on another. Views exclude that path from these partial derivatives.
        inputs = [
            x.view_as(x) if required else x
            for x, required in zip(inputs, requires_grad, strict=True)
        ]
        out = reference_function(*inputs)
    required_inputs = [x for x, required in zip(inputs, requires_grad, strict=True) if required]
    gradients = iter(
        torch.autograd.grad(out, required_inputs, grad.to(out.dtype), create_graph=create_graph)
    )
    return [next(gradients) if required else None for required in requires_grad]

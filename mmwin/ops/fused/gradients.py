"""Accumulate the weight gradients of a residual branch over its chunks."""

import torch
from torch import Tensor

Weights = dict[str, Tensor]


class GradientAccumulator(dict[str, Tensor]):
    """Gradient sums by weight name, such as "fc1.bias". `requires_grad` marks the required ones."""

    def __init__(self, requires_grad: dict[str, bool]) -> None:
        self.requires_grad = requires_grad

    def is_required(self, name: str) -> bool:
        return self.requires_grad.get(name, False)

    def add(self, name: str, grad: Tensor) -> None:
        if name not in self:
            self[name] = grad
        else:  # Accumulate in at least float32; 16 bits would lose the later terms.
            self[name] = self[name].to(torch.promote_types(grad.dtype, torch.float32)).add_(grad)

    def add_linear(self, layer_name: str, grad: Tensor, x: Tensor) -> None:
        """Add a linear layer's gradients, given its `(rows, out)` output gradient and `(rows, in)`
        input.
        """
        weight_name, bias_name = f"{layer_name}.weight", f"{layer_name}.bias"
        if weight_name in self and self[weight_name].dtype == grad.dtype == torch.float32:
            self[weight_name].addmm_(grad.t(), x)
        elif self.is_required(weight_name):
            self.add(weight_name, grad.t() @ x)
        if self.is_required(bias_name):
            self.add(bias_name, grad.sum(0))

    def get_required_gradients(self) -> list[Tensor]:
        """Return the required gradients in order. A missing one is a KeyError, never a zero."""
        return [self[name] for name, required in self.requires_grad.items() if required]

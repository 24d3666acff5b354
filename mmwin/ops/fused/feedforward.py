"""The branch ops of the feed-forward networks, and the depthwise convolution shared with LePE."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from mmwin.ops.fused.chunks import Chunk, get_tiles
from mmwin.ops.fused.gradients import GradientAccumulator, Weights
from mmwin.ops.fused.residual_branch import BranchOp, ExecutionConfig

aten = torch.ops.aten


@dataclass(frozen=True)
class GeluOp(BranchOp):
    """The op of an MLP: GELU."""

    def get_chunks(self, x: Tensor, chunk_tokens: int | None) -> list[list[Chunk]]:
        return [get_tiles(x.shape[:3], chunk_tokens)]

    def forward_reference(self, x: Tensor, weights: Weights) -> Tensor:
        return F.gelu(F.linear(x, weights["fc1.weight"], weights.get("fc1.bias")))

    def forward(
        self,
        state: list[Tensor],
        weights: Weights,
        chunk: Chunk,
        config: ExecutionConfig,
        save: bool,
    ) -> Tensor:
        return _gelu(state[0], inplace=not save)

    def backward(
        self,
        grad: Tensor,
        state: list[Tensor],
        weights: Weights,
        chunk: Chunk,
        config: ExecutionConfig,
        weight_grads: GradientAccumulator,
    ) -> tuple[Tensor, Tensor]:
        return F.gelu(state[0]), _gelu_backward(grad, state[0])


@dataclass(frozen=True)
class GeluConvOp(GeluOp):
    """The op of LeFF: GELU, the depthwise convolution "conv", and GELU again."""

    def get_chunks(self, x: Tensor, chunk_tokens: int | None) -> list[list[Chunk]]:
        return [get_tiles(x.shape[:3], chunk_tokens, 1)]

    def forward_reference(self, x: Tensor, weights: Weights) -> Tensor:
        return F.gelu(depthwise_conv(super().forward_reference(x, weights), weights, "conv"))

    def forward(
        self,
        state: list[Tensor],
        weights: Weights,
        chunk: Chunk,
        config: ExecutionConfig,
        save: bool,
    ) -> Tensor:
        image = _gelu(state[0], inplace=not save).view(*chunk.shape, -1)
        convolved = depthwise_conv(image, weights, "conv").flatten(0, 2)
        if save := save and config.chunk_tokens is None:
            state.append(convolved)
        return _gelu(convolved, inplace=not save)

    def backward(
        self,
        grad: Tensor,
        state: list[Tensor],
        weights: Weights,
        chunk: Chunk,
        config: ExecutionConfig,
        weight_grads: GradientAccumulator,
    ) -> tuple[Tensor, Tensor]:
        image = F.gelu(state[0]).view(*chunk.shape, -1)
        convolved = state[1] if state[1:] else depthwise_conv(image, weights, "conv").flatten(0, 2)
        grad = _gelu_backward(grad, convolved).view(image.shape)
        grad = depthwise_conv_backward(grad, image, weights, "conv", weight_grads).flatten(0, 2)
        return F.gelu(convolved), _gelu_backward(grad, state[0])


def _gelu(x: Tensor, inplace: bool) -> Tensor:
    return aten.gelu_.default(x) if inplace else F.gelu(x)


def _gelu_backward(grad: Tensor, x: Tensor) -> Tensor:
    return aten.gelu_backward.grad_input(grad, x, grad_input=grad)


def depthwise_conv(x: Tensor, weights: Weights, layer_name: str) -> Tensor:
    """Apply the depthwise 3×3 convolution named `layer_name` in `weights` to `(B, H, W, C)`."""
    weight, bias = weights[f"{layer_name}.weight"], weights.get(f"{layer_name}.bias")
    return F.conv2d(x.permute(0, 3, 1, 2), weight, bias, 1, 1, 1, len(weight)).permute(0, 2, 3, 1)


def depthwise_conv_backward(
    grad: Tensor, x: Tensor, weights: Weights, layer_name: str, weight_grads: GradientAccumulator
) -> Tensor:
    """Return the gradient of `x`, and add those of the layer's parameters to `weight_grads`."""
    names = f"{layer_name}.weight", f"{layer_name}.bias"
    weight, ones = weights[names[0]], (1, 1)
    grad_x, *parameter_grads = aten.convolution_backward.default(
        grad.permute(0, 3, 1, 2), x.permute(0, 3, 1, 2), weight, weight.shape[:1],
        ones, ones, ones, False, (0, 0), len(weight), (True, *map(weight_grads.is_required, names)),
    )  # fmt: skip
    for name, parameter_grad in zip(names, parameter_grads, strict=True):
        if weight_grads.is_required(
            name
        ):  # Match the weight's strides, which fused optimizers check.
            weight_grads.add(name, parameter_grad.flatten().view(weights[name].shape))
    return grad_x.permute(0, 2, 3, 1)

"""The deformable convolutions of `mmcv._ext`, v1 and modulated, implemented with torchvision."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

__all__ = [
    "deform_conv_backward_input",
    "deform_conv_backward_parameters",
    "deform_conv_forward",
    "modulated_deform_conv_backward",
    "modulated_deform_conv_forward",
]

_DEFORM_OPTION_NAMES = ("dH", "dW"), ("padH", "padW"), ("dilationH", "dilationW")
_MODULATED_OPTION_NAMES = ("stride_h", "stride_w"), ("pad_h", "pad_w"), ("dilation_h", "dilation_w")


def _build_convolution(output: Tensor, options: dict[str, Any]) -> Callable[..., Tensor]:
    """Return a function of the input, offsets and weight, and optionally the mask and bias."""
    from torchvision.ops import deform_conv2d

    names = _DEFORM_OPTION_NAMES if "dH" in options else _MODULATED_OPTION_NAMES
    geometry = [(options[vertical], options[horizontal]) for vertical, horizontal in names]
    size = output.shape[2:]

    def crop_to_output(x: Tensor) -> Tensor:
        # DyHead passes the offsets of a finer level, and mmcv reads as many values as it needs.
        return x.flatten(1)[:, : x.shape[1] * size.numel()].reshape(*x.shape[:2], *size)

    def convolve(x: Tensor, offset: Tensor, weight: Tensor, *modulation: Tensor) -> Tensor:
        mask = crop_to_output(modulation[0]) if modulation else None
        bias = modulation[1] if options.get("with_bias") else None
        return deform_conv2d(x, crop_to_output(offset), weight, bias, *geometry, mask=mask)

    return convolve


def _write_gradients(
    function: Callable[..., Tensor], inputs: tuple, grad: Tensor, targets: tuple[Tensor, ...]
) -> None:
    grads = torch.autograd.functional.vjp(function, inputs, grad)[1]
    for target, gradient in zip(targets, grads, strict=True):
        target.copy_(gradient)


def deform_conv_forward(
    input: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *_: Tensor, **options: Any
) -> None:
    output.copy_(_build_convolution(output, options)(input, offset, weight))


def deform_conv_backward_input(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_input: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    _: Tensor,
    **options: Any,
) -> None:
    convolve, targets = _build_convolution(grad_output, options), (grad_input, grad_offset)
    _write_gradients(lambda *x: convolve(*x, weight), (input, offset), grad_output, targets)


def deform_conv_backward_parameters(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_weight: Tensor,
    *_: Tensor,
    **options: Any,
) -> None:
    convolve = _build_convolution(grad_output, options)
    zero_weight = (torch.zeros_like(grad_weight),)  # The output is linear in the weight.
    _write_gradients(lambda w: convolve(input, offset, w), zero_weight, grad_output, (grad_weight,))


def modulated_deform_conv_forward(*tensors: Tensor, **options: Any) -> None:
    input, weight, bias, _, offset, mask, output, _ = tensors
    output.copy_(_build_convolution(output, options)(input, offset, weight, mask, bias))


def modulated_deform_conv_backward(*tensors: Tensor, **options: Any) -> None:
    input, weight, bias, _, offset, mask, _ = tensors[:7]
    grad_input, grad_weight, grad_bias, grad_offset, grad_mask, grad_output = tensors[7:]
    _write_gradients(
        _build_convolution(grad_output, options),
        (input, offset, weight, mask, bias),
        grad_output,
        (grad_input, grad_offset, grad_weight, grad_mask, grad_bias),
    )

"""A convolution that runs on mmwin's optimized CPU operators."""

from typing import Any

from torch import Tensor, nn

from mmwin.ops import fused
from mmwin.ops.cpu.layers import conv2d


class Conv2d(nn.Conv2d):
    """`nn.Conv2d` on the optimized CPU operators, for use in any layer's `conv_cfg`."""

    def _conv_forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if self.padding_mode != "zeros" or self.kernel_size != (3, 3):
            return super()._conv_forward(x, weight, bias)
        out = conv2d(x, weight, bias, self.stride, self.padding, self.dilation, self.groups)
        return out.contiguous() if x.is_contiguous() else out


def is_unmodified_conv(conv: Any, kernel_size: int) -> bool:
    """Return whether `conv` is an unmodified, size-preserving convolution of `kernel_size`."""
    return (fused.is_unmodified(conv, nn.Conv2d) or fused.is_unmodified(conv, Conv2d)) and (
        (conv.kernel_size, conv.padding, conv.stride, conv.dilation, conv.groups, conv.padding_mode)
        == ((kernel_size,) * 2, (kernel_size // 2,) * 2, (1, 1), (1, 1), 1, "zeros")
    )

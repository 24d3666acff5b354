"""Winograd 3×3 convolution on a CPU, for layers with many channels.

F(4×4, 3×3) computes each 4×4 output tile from a 6×6 input tile with 36 multiplications instead of
144 (Lavin and Gray, arXiv:1509.09308). cuDNN implements it; PyTorch's CPU backend does not.
"""

from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmwin.ops.caching import cache_indices
from mmwin.ops.cpu.matmul import use_onednn_matmul
from mmwin.ops.derivatives import compute_reference_gradients, needs_reference_backward
from mmwin.ops.fused.chunks import get_tiles

INTERPOLATION_POINTS = (
    0,
    2 / 3,
    -2 / 3,
    3 / 2,
    -3 / 2,
)  # Infinity is the sixth point. Magnitudes near 1 keep rounding errors small.
TILES_PER_CHUNK = 192


def _build_evaluation_matrix(term_count: int) -> Tensor:
    """Return the matrix that evaluates a bivariate polynomial at the 6×6 interpolation points."""
    rows = [[point**k for k in range(term_count)] for point in INTERPOLATION_POINTS] + [
        [0] * (term_count - 1) + [1]
    ]
    one_axis = torch.tensor(rows, dtype=torch.float64, device="cpu")
    return torch.kron(one_axis, one_axis)


_KERNEL_TRANSFORM, _OUTPUT_TRANSFORM, _INPUT_TRANSFORM = (
    _build_evaluation_matrix(3),
    _build_evaluation_matrix(4),
    _build_evaluation_matrix(6).inverse().t().contiguous(),
)


class _Patches(NamedTuple):
    """Square patches of a feature map. `pixels` has an index per patch position and patch."""

    pixels: Tensor
    outside: Tensor  # indices of the entries of `pixels` that are padding
    tiles: tuple[slice, ...]  # the (batch, row, column) ranges of the patches

    def transform(self, matrix: Tensor, rows: Tensor) -> Tensor:
        """Gather the patches from `(pixels, C)` and apply `matrix`, giving `(36, patches, C)`."""
        patches = rows.index_select(0, self.pixels).index_fill_(0, self.outside, 0)
        values = matrix.to(rows.dtype) @ patches.view(matrix.shape[1], -1)
        return values.view(36, -1, rows.shape[1])


@cache_indices
def _get_patches(batch_size: int, height: int, width: int, halo: int) -> list[_Patches]:
    pixels = torch.arange(batch_size * height * width, dtype=torch.int32, device="cpu")
    padding = halo, -width % 4 + halo, halo, -height % 4 + halo
    pixels = F.pad(pixels.view(batch_size, height, width), padding, value=-1)
    pixels = pixels.unfold(1, 4 + 2 * halo, 4).unfold(2, 4 + 2 * halo, 4)
    chunks = []
    for tile in get_tiles(pixels.shape[:3], TILES_PER_CHUNK):
        slices = getattr(tile, "outer", ())
        chunk_pixels = pixels[slices].movedim((3, 4), (0, 1)).flatten()
        chunks.append(
            _Patches(chunk_pixels.clamp(min=0), (chunk_pixels < 0).nonzero().flatten(), slices)
        )
    return chunks


def _flatten_pixels(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).contiguous().flatten(0, 2)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, use_onednn: bool) -> Tensor:
    """Compute `F.conv2d` with `padding=1`, without autograd. The result is `channels_last`."""
    (batch_size, _, height, width), rows = x.shape, _flatten_pixels(x)
    out = x.new_empty(batch_size, (height + 3) // 4, 4, (width + 3) // 4, 4, len(weight))
    offset = x.new_zeros(()) if bias is None else bias
    inverse = _OUTPUT_TRANSFORM.t().to(x.dtype).contiguous()
    with use_onednn_matmul(use_onednn):
        taps = weight.transpose(0, 1).reshape(-1, 9)
        kernels = (_KERNEL_TRANSFORM.to(x.dtype) @ taps.t()).view(36, -1, len(weight))
        for patches in _get_patches(batch_size, height, width, 1):
            products = patches.transform(_INPUT_TRANSFORM, rows) @ kernels
            target = out.transpose(2, 3)[patches.tiles].movedim((3, 4), (0, 1))
            torch.add((inverse @ products.flatten(1)).view(target.shape), offset, out=target)
    out = out.flatten(3, 4).flatten(1, 2)[:, :height, :width]
    return out.contiguous().permute(0, 3, 1, 2)


def _compute_weight_gradient(x: Tensor, grad: Tensor, use_onednn: bool) -> Tensor:
    size, rows, grads = (len(x), *x.shape[2:]), _flatten_pixels(x), _flatten_pixels(grad)
    accumulator = x.new_zeros(36, grad.shape[1], x.shape[1])
    with use_onednn_matmul(use_onednn):
        for inputs, outputs in zip(_get_patches(*size, 1), _get_patches(*size, 0), strict=True):
            accumulator.baddbmm_(
                outputs.transform(_OUTPUT_TRANSFORM, grads).mT,
                inputs.transform(_INPUT_TRANSFORM, rows),
            )
        return (accumulator.flatten(1).t() @ _KERNEL_TRANSFORM.to(x.dtype)).view(
            *accumulator.shape[1:], 3, 3
        )


class WinogradConv2d(torch.autograd.Function):
    """`F.conv2d` with a 3×3 kernel and a padding of 1."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, use_onednn: bool
    ) -> Tensor:
        ctx.use_onednn = use_onednn
        ctx.save_for_backward(x, weight, bias)
        return convolve(x, weight, bias, use_onednn).detach()  # Not a view, so in-place ReLU works.

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, _), requires_grad = (saved := ctx.saved_tensors), ctx.needs_input_grad[:3]
        if needs_reference_backward(grad):
            return *compute_reference_gradients(
                partial(F.conv2d, padding=1), saved, requires_grad, grad
            ), None
        grad = grad.contiguous(memory_format=torch.channels_last)
        flipped = weight.flip(2, 3).transpose(0, 1)
        return (
            convolve(grad, flipped, None, ctx.use_onednn) if requires_grad[0] else None,
            _compute_weight_gradient(x, grad, ctx.use_onednn) if requires_grad[1] else None,
            _flatten_pixels(grad).sum(0) if requires_grad[2] else None,
            None,
        )

"""A 3×3 convolution of a bilinearly upsampled feature map, computed at the input resolution.

Channel mixing commutes with upsampling, so the nine taps become one matrix multiplication on the
small feature map. The taps are then upsampled, shifted and summed, along x and then along y.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmwin.ops.caching import cache_indices
from mmwin.ops.cpu.gather import WeightedGather
from mmwin.ops.cpu.layers import linear
from mmwin.utils.device import upload_tensor


def convolve_upsampled(x: Tensor, weight: Tensor, size: torch.Size, align_corners: bool) -> Tensor:
    """Compute `F.conv2d(F.interpolate(x, size, mode="bilinear"), weight, padding=1)` on NCHW."""
    tap_weight = weight.permute(3, 2, 0, 1).flatten(0, 2)
    if x.is_cpu:
        taps = linear(x.permute(0, 2, 3, 1), tap_weight)
    else:  # By default, CUDA uses TF32 for convolutions but not for matrix multiplications.
        taps = F.conv2d(
            x.contiguous(memory_format=torch.channels_last), tap_weight[..., None, None]
        )
        taps = taps.permute(0, 2, 3, 1).contiguous()
    dtype = taps.dtype
    # Interpolation weights below float32 precision would cause visible errors.
    taps = taps.to(torch.promote_types(dtype, torch.float32))
    batch_size, height, width, _ = taps.shape
    taps = _upsample_and_sum_taps(
        taps.view(batch_size * height, width, 3, 1, -1), size[1], align_corners
    )
    taps = taps.view(batch_size, height, size[1], 3, -1)
    return (
        _upsample_and_sum_taps(taps.transpose(2, 3), size[0], align_corners)
        .permute(0, 3, 1, 2)
        .to(dtype)
    )


def _upsample_and_sum_taps(taps: Tensor, size: int, align_corners: bool) -> Tensor:
    """Upsample, shift and sum three taps: `(A, length, 3, B, C)` to `(A, size, B, C)`.

    Each output vector is a weighted sum of six input vectors.
    """
    contiguous_taps = taps if taps.is_contiguous() else taps.transpose(2, 3)
    strides = tuple(stride // taps.shape[-1] for stride in taps.stride()[:4])
    key = taps.shape[:4], strides, size, align_corners, taps.dtype, taps.device
    out = _get_tap_gather(*key)(contiguous_taps.flatten(0, 3))
    return out.view(len(taps), size, *taps.shape[3:])


def compute_interpolation_weights(
    input_size: int, output_size: int, align_corners: bool, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Return the `(output_size, 2)` input indices and weights of linear interpolation."""
    positions = torch.arange(input_size, dtype=dtype, device="cpu")[None, None]
    source = F.interpolate(
        positions, output_size, mode="linear", align_corners=align_corners
    ).flatten()
    lower = source.floor()
    index = torch.stack([lower, lower + 1], 1).long().clamp(max=input_size - 1)
    return index, torch.stack([1 - (source - lower), source - lower], 1)


@cache_indices
def _get_tap_gather(
    shape: torch.Size,
    strides: tuple[int, ...],
    size: int,
    align_corners: bool,
    dtype: torch.dtype,
    device: torch.device,
) -> WeightedGather:
    index, weights = compute_interpolation_weights(shape[1], size, align_corners, dtype)
    # Tap t of pixel i reads pixel i + t - 1, whose weight is zero outside the feature map.
    index, weights = (F.pad(table, (0, 0, 1, 1)).unfold(0, 3, 1) for table in (index, weights))
    outer, taps, inner = (torch.arange(shape[i], device="cpu") * strides[i] for i in (0, 2, 3))
    index = (index * strides[1] + taps).reshape(size, 1, 6)
    index = outer[:, None, None, None] + index + inner[:, None]
    weights = weights.reshape(size, 1, 6).expand(index.shape)
    offsets = torch.arange(0, index.numel() + 1, 6, dtype=torch.int32, device="cpu")
    index, weights, offsets = (
        upload_tensor(table, device)
        for table in (index.flatten().int(), weights.flatten(), offsets)
    )
    return WeightedGather(index, weights, offsets, shape.numel())

"""Operators that ONNX lacks, expressed with operators that it supports and runs efficiently."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def adaptive_avg_pool2d(x: Tensor, output_size: int | Sequence[int]) -> Tensor:
    """Average-pool `x`, `(N, C, H, W)`, by a matrix multiplication on each side."""
    rows, columns = (output_size, output_size) if isinstance(output_size, int) else output_size
    if rows == columns == 1:
        return x.mean((2, 3), keepdim=True)

    def create_pooling_matrix(length: int, bin_count: int) -> Tensor:
        pixel_starts, bin_starts = (
            torch.arange(length) * bin_count,
            torch.arange(bin_count)[:, None] * length,
        )
        overlaps = (
            (pixel_starts + bin_count > bin_starts) & (pixel_starts < bin_starts + length)
        ).to(x.dtype)
        return overlaps / overlaps.sum(1, keepdim=True)

    return (
        create_pooling_matrix(x.shape[2], rows) @ x @ create_pooling_matrix(x.shape[3], columns).t()
    )


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """Compute GELU in the only order of factors that ONNX Runtime recognizes and fuses."""
    if approximate != "none":
        return F.gelu(x, approximate=approximate)
    return x * (torch.erf(x / 2**0.5) + 1) * 0.5

"""Weighted sums of rows (a sparse-dense matrix multiplication), differentiable to any order."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmwin.ops.derivatives import is_batched


@dataclass
class WeightedGather:
    """A CSR matrix that maps `(input_row_count, C)` rows to `(len(offsets) - 1, C)`.

    Output row i is the sum of `weights[j] * rows[index[j]]` for `offsets[i] <= j < offsets[i + 1]`.
    """

    index: Tensor
    weights: Tensor
    offsets: Tensor  # the start of each output row, then the end of the last
    input_row_count: int

    def __call__(self, rows: Tensor) -> Tensor:
        return _WeightedGatherFunction.apply(rows, self)

    @cached_property
    def transposed(self) -> "WeightedGather":
        output_indices = torch.repeat_interleave(self.offsets.diff())
        order = self.index.argsort(stable=True)
        counts = self.index.bincount(minlength=self.input_row_count)
        index, weights = output_indices.index_select(0, order), self.weights.index_select(0, order)
        return WeightedGather(
            index, weights, compute_offsets(counts, index.dtype), len(self.offsets) - 1
        )


def compute_offsets(counts: Tensor, dtype: torch.dtype) -> Tensor:
    """Return the cumulative sum of `counts`, with a leading zero."""
    return F.pad(counts.cumsum(0, dtype=dtype), (1, 0))


class _WeightedGatherFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, gather: WeightedGather) -> Tensor:
        ctx.gather = gather
        return F.embedding_bag(
            gather.index,
            rows.detach().contiguous(),
            gather.offsets,
            mode="sum",
            per_sample_weights=gather.weights,
            include_last_offset=True,
        )

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        transposed = ctx.gather.transposed
        if is_batched(grad):
            output_indices = torch.repeat_interleave(transposed.offsets.diff()).long()
            terms = grad[transposed.index.long()] * transposed.weights[:, None]
            zeros = terms.new_zeros(ctx.gather.input_row_count, grad.shape[1])
            return zeros.index_add(0, output_indices, terms), None
        return transposed(grad), None

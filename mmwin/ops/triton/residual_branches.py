"""The residual branches in few launches: all but the plain matrix multiplications are fused."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
import triton
from torch import Tensor

from mmwin.ops.fused.chunks import scale_and_cast
from mmwin.ops.fused.feedforward import GeluOp
from mmwin.ops.fused.gradients import GradientAccumulator, Weights
from mmwin.ops.fused.residual_branch import ExecutionConfig, ResidualBranch, SavedTensors
from mmwin.ops.fused.window_attention import WindowAttentionOp
from mmwin.ops.triton import attention, launcher, norm_kernels
from mmwin.ops.triton.matmul_kernel import GELU, GELU_BACKWARD, RESIDUAL, fused_matmul_kernel

NORM_TILE_ELEMENTS = 2048  # elements that one LayerNorm program holds at once


def convert_to_triton(branch: ResidualBranch, channels: int) -> ResidualBranch:
    """Return the Triton implementation of `branch`, or `branch` itself if it is unsupported."""
    if type(branch.op) is GeluOp:
        return TritonFeedForwardBranch(branch.eps, branch.op)
    if isinstance(branch.op, WindowAttentionOp) and attention.is_supported(branch.op, channels):
        return TritonAttentionBranch(branch.eps, branch.op)
    return branch


@dataclass(frozen=True)
class TritonBranch(ResidualBranch):
    """The shared part of both branches: the norm, `fc2` with the residual, and their gradients."""

    def apply_op(
        self, rows: Tensor, shape: torch.Size, weights: Weights, save: bool
    ) -> list[Tensor]:
        """Map the normalized rows to the input of `fc2`, followed by the tensors to save."""
        raise NotImplementedError

    def apply_op_backward(
        self,
        grad: Tensor,
        state: list[Tensor],
        shape: torch.Size,
        weights: Weights,
        weight_grads: GradientAccumulator,
    ) -> tuple[Tensor, Tensor]:
        """Return the input of `fc2` and the gradient of the output of `fc1`.

        `grad` is the gradient of the output of `fc2`.
        """
        raise NotImplementedError

    def get_weight_dtype(
        self, name: str, residual_dtype: torch.dtype, dtype: torch.dtype
    ) -> torch.dtype:
        return dtype if name.startswith("fc") else torch.float32

    def forward(
        self,
        x: Tensor,
        weights: Weights,
        scale: Tensor | None,
        config: ExecutionConfig,
        saved_tensors: SavedTensors | None = None,
        inplace: bool = False,
    ) -> Tensor:
        hidden, *state = self._compute_hidden(x, weights, config, saved_tensors is not None)
        if saved_tensors is not None:
            saved_tensors.append(state)
        out, weight = torch.empty_like(x), weights["fc2.weight"].t()
        _launch_matmul(RESIDUAL, hidden, weight, weights.get("fc2.bias"), x, scale, out)
        return out

    def backward(
        self,
        grad: Tensor,
        x: Tensor,
        weights: Weights,
        scale: Tensor | None,
        config: ExecutionConfig,
        saved_tensors: SavedTensors | None,
        weight_grads: GradientAccumulator,
    ) -> Tensor:
        state = (
            saved_tensors[0]
            if saved_tensors
            else self._compute_hidden(x, weights, config, True)[1:]
        )
        rows = scale_and_cast(grad, scale, config.dtype).flatten(0, 2)
        hidden, grad_fc1_output = self.apply_op_backward(
            rows, state, x.shape, weights, weight_grads
        )
        if weight_grads.is_required("fc2.weight"):
            weight_grads["fc2.weight"] = rows.t() @ hidden
        del hidden

        # This holds the gradient of the norm's output, until the kernel overwrites it with that
        # output.
        normalized = grad_fc1_output @ weights["fc1.weight"]
        grad_x, tiling = torch.empty_like(x), _get_norm_tiling(x)
        tiles_per_program = max(
            1, triton.cdiv(tiling[0], tiling[2]) // launcher.TARGET_PROGRAM_COUNT
        )
        partial_sums = x.new_empty(
            triton.cdiv(tiling[0], tiling[2] * tiles_per_program), 3, tiling[1], dtype=torch.float32
        )
        launcher.launch_kernel(
            norm_kernels.layer_norm_backward_kernel,
            [len(partial_sums)],
            x,
            *_get_norm_parameters(weights),
            normalized,
            grad,
            scale,
            grad_x,
            self.eps,
            partial_sums,
            tiles_per_program,
            tiling[0] // len(x),
            *tiling,
        )
        weight_grads["norm.weight"], weight_grads["norm.bias"], weight_grads["fc2.bias"] = (
            partial_sums.sum(0)
        )
        if weight_grads.is_required("fc1.weight"):
            weight_grads["fc1.weight"] = grad_fc1_output.t() @ normalized
        return grad_x

    def _compute_hidden(
        self, x: Tensor, weights: Weights, config: ExecutionConfig, save: bool
    ) -> list[Tensor]:
        tiling = _get_norm_tiling(x)
        normalized = x.new_empty(tiling[:2], dtype=config.dtype)
        grid = [triton.cdiv(tiling[0], tiling[2])]
        arguments = x, *_get_norm_parameters(weights), normalized, self.eps, *tiling
        launcher.launch_kernel(norm_kernels.layer_norm_forward_kernel, grid, *arguments)
        return self.apply_op(normalized, x.shape, weights, save)


@dataclass(frozen=True)
class TritonFeedForwardBranch(TritonBranch):
    def apply_op(
        self, rows: Tensor, shape: torch.Size, weights: Weights, save: bool
    ) -> list[Tensor]:
        weight = weights["fc1.weight"].t()
        hidden = rows.new_empty(len(rows), weight.shape[1])
        fc1_output = torch.empty_like(hidden) if save else None
        _launch_matmul(GELU, rows, weight, weights.get("fc1.bias"), None, None, fc1_output, hidden)
        return [hidden] if fc1_output is None else [hidden, fc1_output]

    def apply_op_backward(
        self,
        grad: Tensor,
        state: list[Tensor],
        shape: torch.Size,
        weights: Weights,
        weight_grads: GradientAccumulator,
    ) -> tuple[Tensor, Tensor]:
        grad_fc1_output, hidden = torch.empty_like(state[0]), torch.empty_like(state[0])
        weight = weights["fc2.weight"]
        partial_sums = _launch_matmul(
            GELU_BACKWARD, grad, weight, None, state[0], None, grad_fc1_output, hidden
        )
        weight_grads["fc1.bias"] = partial_sums.sum(0)
        return hidden, grad_fc1_output


@dataclass(frozen=True)
class TritonAttentionBranch(TritonBranch):
    op: WindowAttentionOp

    def apply_op(
        self, rows: Tensor, shape: torch.Size, weights: Weights, save: bool
    ) -> list[Tensor]:
        qkv = F.linear(rows, weights["fc1.weight"], weights.get("fc1.bias"))
        out, attention_out, lse = attention.forward(qkv, shape, self.op, weights, save)
        return [out, qkv, out, attention_out, lse]

    def apply_op_backward(
        self,
        grad: Tensor,
        state: list[Tensor],
        shape: torch.Size,
        weights: Weights,
        weight_grads: GradientAccumulator,
    ) -> tuple[Tensor, Tensor]:
        qkv, out, *saved = state
        grad = grad @ weights["fc2.weight"]
        return out, attention.backward(grad, qkv, saved, shape, self.op, weights, weight_grads)


def _get_norm_parameters(weights: Weights) -> tuple[Tensor, Tensor]:
    return weights["norm.weight"].contiguous(), weights["norm.bias"].contiguous()


def _get_norm_tiling(x: Tensor) -> tuple[int, int, int, int]:
    """Return the LayerNorm kernels' arguments (n_rows, N_COLS, BLOCK_ROWS, BLOCK_SIZE) for `x`."""
    channels, block_size = x.shape[3], triton.next_power_of_2(x.shape[3])
    return x.numel() // channels, channels, max(1, NORM_TILE_ELEMENTS // block_size), block_size


def _launch_matmul(
    mode: Any,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    aux: Tensor | None,
    scale: Tensor | None,
    out: Tensor | None,
    hidden: Tensor | None = None,
) -> Any:
    """Launch `fused_matmul_kernel` on a `(K, N)` weight. Return its partial sums, or None."""
    # Float32 matrix multiplication does not use tensor cores, and needs more registers.
    block_m, block_n, block_k = (64, 64, 16) if x.dtype == torch.float32 else (128, 64, 32)
    row_tile_count, partial_sums = triton.cdiv(len(x), block_m), None
    if mode is GELU_BACKWARD:
        partial_sums = x.new_empty(row_tile_count, weight.shape[1], dtype=torch.float32)
    launcher.launch_kernel(
        fused_matmul_kernel,
        [row_tile_count * triton.cdiv(weight.shape[1], block_n)],
        x,
        weight,
        bias if bias is None else bias.contiguous(),
        aux,
        scale,
        out,
        hidden,
        partial_sums,
        len(x),
        len(x) // (1 if scale is None else len(scale)),
        *weight.shape,
        *weight.stride(),
        mode.value,
        block_m,
        block_n,
        block_k,
    )
    return partial_sums

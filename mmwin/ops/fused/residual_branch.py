"""A residual branch, `x + scale * fc2(op(fc1(norm(x))))`, and its gradients, computed in chunks.

Attention and the feed-forward networks differ only in the op between the two linear layers. A head
group is a subset of the attention heads with its own window geometry, as in CSWin.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmwin.ops.cpu.matmul import linear, use_onednn_matmul
from mmwin.ops.fused.chunks import Chunk, scale_and_cast
from mmwin.ops.fused.gradients import GradientAccumulator, Weights

#: For each chunk, the tensors that forward saves for backward.
SavedTensors = list[list[Tensor]]


class ExecutionConfig(NamedTuple):
    """Precision and performance settings. None of them changes the mathematical function."""

    dtype: torch.dtype  # of the matrix multiplications
    chunk_tokens: int | None  # None processes the entire feature map at once
    # whether forward saves the output of `fc1`; else backward recomputes it
    saves_activations: bool
    max_logits: int  # attention logits materialized at once
    use_onednn: bool
    onednn_min_rows: int  # from this row count on, weight gradients also use oneDNN
    onednn_min_logits: int  # from this logit count on, attention also uses oneDNN
    long_window_tokens: (
        int  # From this window size on, attention bypasses PyTorch's kernel and saves its output.
    )


@dataclass(frozen=True)
class BranchOp:
    """The operation between `fc1` and `fc2`. It processes the `(tokens, C)` rows of one chunk."""

    def get_chunks(self, x: Tensor, chunk_tokens: int | None) -> list[list[Chunk]]:
        """Return one list of chunks that covers `x`, or one such list per head group."""
        raise NotImplementedError

    def forward_reference(self, x: Tensor, weights: Weights) -> Tensor:
        """Map the normalized `(B, H, W, C)` input to the input of `fc2`, with autograd support."""
        raise NotImplementedError

    def prepare(self, x: Tensor, weights: Weights, chunk: Any) -> Tensor:
        """Map the normalized rows to the input of `fc1`."""
        return x

    def prepare_backward(self, grad: Tensor, chunk: Any, weight_grads: GradientAccumulator) -> None:
        """Add the gradients of the weights that `prepare` uses to `weight_grads`."""

    def arrange(self, fc1_output: Tensor, weights: Weights, chunk: Any) -> list[Tensor]:
        """Convert the output of `fc1` to the `state` argument of `forward` and `backward`."""
        return [fc1_output]

    def forward(
        self, state: list[Tensor], weights: Weights, chunk: Any, config: ExecutionConfig, save: bool
    ) -> Tensor:
        """Return the input of `fc2`. May append to `state` if `save`, else overwrite it."""
        raise NotImplementedError

    def backward(
        self,
        grad: Tensor,
        state: list[Tensor],
        weights: Weights,
        chunk: Any,
        config: ExecutionConfig,
        weight_grads: GradientAccumulator,
    ) -> tuple[Tensor, Tensor]:
        """Return the input of `fc2` and the gradient of the output of `fc1`."""
        raise NotImplementedError


@dataclass(frozen=True)
class ResidualBranch:
    """A norm, `fc1`, an op and `fc2`, with a residual connection.

    `weights` holds "norm", "fc1" and "fc2", each with ".weight" and ".bias", and the op's weights.
    `x` is `(B, H, W, C)`, and `scale` holds the `(B, 1, 1, 1)` drop path factors or is None.
    """

    eps: float
    op: BranchOp

    def get_weight_dtype(
        self, name: str, residual_dtype: torch.dtype, dtype: torch.dtype
    ) -> torch.dtype:
        """Return the dtype in which the float32 weight `name` is used under autocast."""
        if name.startswith("norm"):
            return residual_dtype
        return torch.float32 if name in ("table", "modulator") else dtype

    def forward_reference(self, x: Tensor, weights: Weights, scale: Tensor | None) -> Tensor:
        normalized = F.layer_norm(
            x, x.shape[3:], weights["norm.weight"], weights["norm.bias"], self.eps
        )
        hidden = self.op.forward_reference(normalized, weights)
        update = F.linear(hidden, weights["fc2.weight"], weights.get("fc2.bias"))
        return x + (update if scale is None else update * scale)

    def forward(
        self,
        x: Tensor,
        weights: Weights,
        scale: Tensor | None,
        config: ExecutionConfig,
        saved_tensors: SavedTensors | None = None,
        inplace: bool = False,
    ) -> Tensor:
        """Return the output, and append the activations to `saved_tensors` unless it is None."""
        if scale is not None and (kept_indices := _get_kept_samples(scale, config)) is not None:
            out = x if inplace else x.clone()
            if len(kept_indices):
                part = self.forward(
                    x.index_select(0, kept_indices),
                    weights,
                    scale[kept_indices],
                    config,
                    saved_tensors,
                    True,
                )
                _copy_samples(out, kept_indices, part)
            return out

        chunk_groups = self.op.get_chunks(x, config.chunk_tokens)
        if len(chunk_groups) == len(chunk_groups[0]) == 1:
            update = self._compute_update(
                x, weights, chunk_groups[0][0], config, saved_tensors
            ).view(x.shape)
            return x + update if scale is None else torch.addcmul(x, update, scale)
        overlaps = len(chunk_groups) > 1 or getattr(chunk_groups[0][0], "has_halo", False)
        out = x if inplace and not overlaps else x.clone()
        for group, chunks in enumerate(chunk_groups):
            group_weights = _slice_head_group(weights, group, len(chunk_groups))
            for chunk in chunks:
                update = self._compute_update(x, group_weights, chunk, config, saved_tensors)
                chunk.add_interior(out, update if scale is None else update.mul_(scale[0, 0]))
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
        """Return the gradient of `x`, and add the weight gradients to `weight_grads`."""
        if scale is not None and (kept_indices := _get_kept_samples(scale, config)) is not None:
            grad_x = grad.clone()
            if len(kept_indices):
                grad, x, scale = (
                    tensor.index_select(0, kept_indices) for tensor in (grad, x, scale)
                )
                part = self.backward(grad, x, weights, scale, config, saved_tensors, weight_grads)
                _copy_samples(grad_x, kept_indices, part)
            else:  # Drop path removed every sample, so these gradients are exactly zero.
                weight_grads.update(
                    {name: torch.zeros_like(weight) for name, weight in weights.items()}
                )
            return grad_x

        chunk_groups, states = self.op.get_chunks(x, config.chunk_tokens), iter(saved_tensors or ())
        grad_update = scale_and_cast(grad, scale, config.dtype)
        if len(chunk_groups) == len(chunk_groups[0]) == 1:
            state, chunk = next(states, None), chunk_groups[0][0]
            rows = self._backpropagate_update(
                grad_update, x, weights, chunk, config, state, weight_grads
            )
            return rows.view(x.shape).add_(grad)
        grad_x, all_group_grads = (
            grad.clone(),
            [GradientAccumulator(weight_grads.requires_grad) for _ in chunk_groups],
        )
        for group, (chunks, group_grads) in enumerate(
            zip(chunk_groups, all_group_grads, strict=True)
        ):
            group_weights = _slice_head_group(weights, group, len(chunk_groups))
            for chunk in chunks:
                state = next(states, None)
                rows = self._backpropagate_update(
                    grad_update, x, group_weights, chunk, config, state, group_grads
                )
                chunk.add(grad_x, rows)
        _merge_head_groups(all_group_grads, weight_grads)
        return grad_x

    def _apply_norm(self, rows: Tensor, weights: Weights) -> tuple[Tensor, Tensor, Tensor]:
        affine = weights["norm.weight"], weights["norm.bias"]
        return torch.native_layer_norm(rows, rows.shape[1:], *affine, self.eps)

    def _apply_fc1(
        self, rows: Tensor, weights: Weights, chunk: Chunk, use_onednn: bool
    ) -> list[Tensor]:
        fc1_output = linear(rows, weights["fc1.weight"], weights.get("fc1.bias"), use_onednn)
        return self.op.arrange(fc1_output, weights, chunk)

    def _compute_update(
        self,
        x: Tensor,
        weights: Weights,
        chunk: Chunk,
        config: ExecutionConfig,
        saved_tensors: SavedTensors | None,
    ) -> Tensor:
        rows = self.op.prepare(self._apply_norm(chunk.read(x), weights)[0], weights, chunk)
        state = self._apply_fc1(rows.to(config.dtype), weights, chunk, config.use_onednn)
        hidden = self.op.forward(state, weights, chunk, config, saved_tensors is not None)
        if saved_tensors is not None:
            saved_tensors.append(state)
        return linear(hidden, weights["fc2.weight"], weights.get("fc2.bias"), config.use_onednn)

    def _backpropagate_update(
        self,
        grad: Tensor,
        x: Tensor,
        weights: Weights,
        chunk: Chunk,
        config: ExecutionConfig,
        state: list[Tensor] | None,
        weight_grads: GradientAccumulator,
    ) -> Tensor:
        tokens, grad, use_onednn = chunk.read(x), chunk.read_interior(grad), config.use_onednn
        normalized, mean, rstd = self._apply_norm(tokens, weights)
        rows = self.op.prepare(normalized, weights, chunk).to(config.dtype)
        state = state or self._apply_fc1(rows, weights, chunk, use_onednn)

        grad_hidden = linear(grad, weights["fc2.weight"].t(), None, use_onednn)
        hidden, grad_fc1_output = self.op.backward(
            grad_hidden, state, weights, chunk, config, weight_grads
        )
        with use_onednn_matmul(use_onednn and len(rows) >= config.onednn_min_rows):
            weight_grads.add_linear("fc2", grad, hidden)
            weight_grads.add_linear("fc1", grad_fc1_output, rows)
        grad = linear(grad_fc1_output, weights["fc1.weight"].t(), None, use_onednn).to(tokens.dtype)
        self.op.prepare_backward(grad, chunk, weight_grads)

        affine = weights["norm.weight"], weights["norm.bias"]
        grad, grad_weight, grad_bias = torch.ops.aten.native_layer_norm_backward.default(
            grad, tokens, tokens.shape[1:], mean, rstd, *affine, (True, True, True)
        )
        weight_grads.add("norm.weight", grad_weight)
        weight_grads.add("norm.bias", grad_bias)
        return grad


def _get_kept_samples(scale: Tensor, config: ExecutionConfig) -> Tensor | None:
    """Return the indices of the samples that drop path keeps, or None to compute all samples.

    The result is None for unchunked execution, where reading `scale` could synchronize a GPU.
    """
    if config.chunk_tokens is None or scale.all():
        return None
    return scale.flatten().nonzero().flatten()


def _copy_samples(out: Tensor, indices: Tensor, values: Tensor) -> None:
    for index, value in zip(indices.tolist(), values, strict=True):
        out[index] = value


def _slice_head_group(weights: Weights, group: int, group_count: int) -> Weights:
    """Return `weights` with only the rows of `fc1` and the columns of `fc2` of one head group."""
    if group_count == 1:
        return weights
    group_weights = dict(weights)
    for name in weights.keys() & {"fc1.weight", "fc1.bias"}:
        group_weights[name] = (
            weights[name].unflatten(0, (3, group_count, -1))[:, group].flatten(0, 1)
        )
    group_weights["fc2.weight"] = weights["fc2.weight"].chunk(group_count, 1)[group].contiguous()
    if group:
        group_weights.pop("fc2.bias", None)
    return group_weights


def _merge_head_groups(
    groups: list[GradientAccumulator], weight_grads: GradientAccumulator
) -> None:
    """Invert `_slice_head_group` for gradients, and add the result to `weight_grads`."""
    for name in dict.fromkeys(name for group in groups for name in group):
        parts = [group[name] for group in groups if name in group]
        if name.startswith("fc1") and len(parts) > 1:
            parts = [torch.stack([part.unflatten(0, (3, -1)) for part in parts], 1).flatten(0, 2)]
        elif name == "fc2.weight" and len(parts) > 1:
            parts = [torch.cat(parts, 1)]
        for part in parts[:1] if name == "fc2.bias" else parts:
            weight_grads.add(name, part)

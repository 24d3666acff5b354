"""Run both fused residual branches of a block as one autograd node."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from mmwin.ops import backend
from mmwin.ops.derivatives import compute_reference_gradients, needs_reference_backward
from mmwin.ops.fused.gradients import GradientAccumulator, Weights
from mmwin.ops.fused.residual_branch import ExecutionConfig, ResidualBranch, SavedTensors


def run_fused_block(
    branches: tuple[ResidualBranch, ResidualBranch],
    weights: Sequence[Weights],
    config: ExecutionConfig,
    sample_scale: Callable[[Tensor], Tensor] | None,
    x: Tensor,
    with_cp: bool = False,
) -> Tensor:
    """Apply both residual branches to `x`, and return `(B, H, W, C)`.

    Args:
        branches: The attention branch and the feed-forward branch.
        weights: The weights of each branch, by name.
        config: The precision and chunking settings.
        sample_scale: Samples one branch's `(B, 1, 1, 1)` drop path factors; None disables drop
            path.
        x: The input, `(B, H, W, C)`.
        with_cp: Whether to save only the inputs and recompute the activations in backward.
    """
    scales = [sample_scale and sample_scale(x) for _ in branches]
    tensors = [tensor for branch in weights for tensor in branch.values()]
    call = _BlockCall(branches, [list(branch) for branch in weights], config, with_cp)
    if torch.is_grad_enabled() and (x.requires_grad or any(t.requires_grad for t in tensors)):
        return _FusedBlockFunction.apply(call, x, *scales, *tensors)
    with torch.no_grad(), _disable_autocast(x):
        attention_weights, ffn_weights = call.split_by_branch(call.cast_weights(tensors, x))
        x = branches[0].forward(x.contiguous(), attention_weights, scales[0], config)
        return branches[1].forward(x, ffn_weights, scales[1], config, inplace=True)


@dataclass(frozen=True)
class _BlockCall:
    """The non-tensor arguments of one call of a block."""

    branches: tuple[ResidualBranch, ResidualBranch]
    weight_names: list[list[str]]
    config: ExecutionConfig
    with_cp: bool

    def split_by_branch(self, values: Sequence[Any]) -> list[dict[str, Any]]:
        """Split one value per weight into one dict per branch, keyed by weight name."""
        remaining = iter(values)
        return [dict(zip(names, remaining, strict=False)) for names in self.weight_names]

    def cast_weights(self, tensors: Sequence[Tensor], x: Tensor) -> list[Tensor]:
        """Cast each weight to the dtype in which its branch uses it."""
        if tensors[0].dtype == self.config.dtype:
            return list(tensors)
        dtypes = [
            branch.get_weight_dtype(name, x.dtype, self.config.dtype)
            for branch, names in zip(self.branches, self.weight_names, strict=True)
            for name in names
        ]
        return _cast_tensors(tensors, dtypes)

    def forward_reference(
        self, x: Tensor, attention_scale: Any, ffn_scale: Any, *tensors: Tensor
    ) -> Tensor:
        dtype = self.config.dtype
        is_mixed_precision = dtype != tensors[0].dtype
        with torch.autocast(
            x.device.type,
            dtype if is_mixed_precision else None,
            is_mixed_precision,
            cache_enabled=False,
        ):
            steps = zip(
                self.branches,
                self.split_by_branch(tensors),
                (attention_scale, ffn_scale),
                strict=True,
            )
            for branch, weights, scale in steps:
                x = branch.forward_reference(x, weights, scale)
        return x


class _FusedBlockFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _BlockCall, x: Tensor, *inputs: Tensor) -> Tensor:
        scales, tensors = inputs[:2], inputs[2:]
        (attention, feedforward), config = call.branches, call.config
        activations: list[Any] = (
            [[], []] if config.saves_activations and not call.with_cp else [None, None]
        )
        with _disable_autocast(x):
            cast_weights = call.cast_weights(tensors, x)
            attention_weights, ffn_weights = call.split_by_branch(cast_weights)
            attention_output = attention.forward(
                x.contiguous(), attention_weights, scales[0], config, activations[0]
            )
            out = feedforward.forward(
                attention_output, ffn_weights, scales[1], config, activations[1], call.with_cp
            )
        ctx.call, ctx.saved_counts = (
            call,
            [branch and [len(chunk) for chunk in branch] for branch in activations],
        )
        intermediates = [] if call.with_cp else [attention_output, *cast_weights]
        intermediates += [
            tensor for branch in activations for chunk in branch or () for tensor in chunk
        ]
        ctx.save_for_backward(x, *inputs, *intermediates)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        call, requires_grad, saved = ctx.call, ctx.needs_input_grad[1:], iter(ctx.saved_tensors)
        x, *scales = islice(saved, 3)
        tensors = list(islice(saved, len(requires_grad) - 3))
        if needs_reference_backward(grad):
            return None, *compute_reference_gradients(
                call.forward_reference, [x, *scales, *tensors], requires_grad, grad
            )

        (attention, feedforward), config, x = call.branches, call.config, x.contiguous()
        activations: list[SavedTensors | None]
        with _disable_autocast(x):
            if call.with_cp:
                attention_weights, ffn_weights = call.split_by_branch(call.cast_weights(tensors, x))
                activations = [[], None]
                attention_output = attention.forward(
                    x, attention_weights, scales[0], config, activations[0]
                )
            else:
                attention_output = next(saved)
                attention_weights, ffn_weights = call.split_by_branch(
                    list(islice(saved, len(tensors)))
                )
                activations = [
                    branch and [list(islice(saved, n)) for n in branch]
                    for branch in ctx.saved_counts
                ]
            weight_grads = [
                GradientAccumulator(flags) for flags in call.split_by_branch(requires_grad[3:])
            ]
            grad = grad.contiguous()
            grad = feedforward.backward(
                grad,
                attention_output,
                ffn_weights,
                scales[1],
                config,
                activations[1],
                weight_grads[1],
            )
            grad = attention.backward(
                grad, x, attention_weights, scales[0], config, activations[0], weight_grads[0]
            )

        gradients = _cast_tensors(
            [*weight_grads[0].get_required_gradients(), *weight_grads[1].get_required_gradients()],
            [tensors[0].dtype] * len(tensors),
        )
        remaining = iter(gradients)
        return (
            None,
            grad,
            None,
            None,
            *(next(remaining) if required else None for required in requires_grad[3:]),
        )


def _disable_autocast(x: Tensor) -> AbstractContextManager[Any]:
    """Disable autocast, because the branches cast their own operands."""
    autocast_dtype = backend.get_autocast_dtype(x.device)
    return torch.autocast(x.device.type, enabled=False) if autocast_dtype else nullcontext()


def _cast_tensors(tensors: Sequence[Tensor], dtypes: Sequence[torch.dtype]) -> list[Tensor]:
    """Cast each tensor to its entry of `dtypes`. On a GPU this takes one kernel launch."""
    results, sources, targets = [], [], []
    for tensor, dtype in zip(tensors, dtypes, strict=False):
        if tensor.dtype != dtype:
            sources.append(tensor)
            targets.append(tensor := torch.empty_like(tensor, dtype=dtype))
        results.append(tensor)
    if targets:
        torch._foreach_copy_(targets, sources)
    return results

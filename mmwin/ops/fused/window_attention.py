"""The branch op for attention: windows or stripes, with a relative position bias or LePE."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType

import torch
import torch.nn.functional as F
from torch import Tensor

from mmwin.ops import attention as reference
from mmwin.ops.fused import efficient_attention, explicit_attention
from mmwin.ops.fused.chunks import Chunk
from mmwin.ops.fused.feedforward import depthwise_conv, depthwise_conv_backward
from mmwin.ops.fused.gradients import GradientAccumulator, Weights
from mmwin.ops.fused.residual_branch import BranchOp, ExecutionConfig
from mmwin.ops.fused.windows import WindowChunk, WindowLayout, get_window_chunks
from mmwin.ops.geometry import Geometry


@dataclass(frozen=True)
class WindowAttentionOp(BranchOp):
    """Window attention. Optional weights: "table", "modulator", and "lepe{i}" per head group."""

    geometries: tuple[Geometry, ...]  # one per head group
    heads: int
    scale: float
    pads_input: bool  # zero padding precedes `fc1`, so padded tokens equal its bias
    modulated: bool = False

    def get_chunks(self, x: Tensor, chunk_tokens: int | None) -> list[list[Chunk]]:
        return get_window_chunks(self.geometries, x.shape[:3], chunk_tokens, x.device)

    def forward_reference(self, x: Tensor, weights: Weights) -> Tensor:
        group_count, (height, width), outputs = len(self.geometries), x.shape[1:3], []
        for group, geometry in enumerate(self.geometries):
            windows = reference.window_partition(x, geometry) + weights.get("modulator", 0)
            qkv = F.linear(windows, weights["fc1.weight"], weights.get("fc1.bias"))
            if not self.pads_input:
                qkv = qkv * reference.window_partition(torch.ones_like(x[..., :1]), geometry).bool()
            q, k, v = qkv.chunk(3 * group_count, -1)[group::group_count]
            arguments = (
                self._get_position_bias(weights),
                reference.build_window_mask(x, geometry),
                lambda s: s.softmax(-1),
            )
            out = reference.compute_attention(
                q, k, v, self.heads // group_count, self.scale, *arguments
            )
            if f"lepe{group}.weight" in weights:
                images = v.unflatten(1, (geometry.height or height, -1))
                out = out + depthwise_conv(images, weights, f"lepe{group}").flatten(1, 2)
            outputs.append(reference.window_reverse(out, geometry, height, width))
        return torch.cat(outputs, -1)

    def prepare(self, x: Tensor, weights: Weights, chunk: WindowChunk) -> Tensor:
        if not self.modulated:
            return x
        layout, modulator = chunk.windows[0], weights["modulator"]
        if layout.slots is None:
            return x.view(layout.count, *modulator.shape).add_(modulator).view(x.shape)
        return x.add_(modulator.index_select(0, layout.slots % len(modulator)))

    def prepare_backward(
        self, grad: Tensor, chunk: WindowChunk, weight_grads: GradientAccumulator
    ) -> None:
        if weight_grads.is_required("modulator"):
            weight_grads.add("modulator", chunk.windows[0].partition(grad).sum(0))

    def arrange(self, fc1_output: Tensor, weights: Weights, chunk: WindowChunk) -> list[Tensor]:
        """Return the `(windows, N, 3, C)` qkv tensor of each head group in `chunk`."""
        fill = weights.get("fc1.bias") if self.pads_input else None
        fill = None if fill is None else fill.view(3, -1)
        groups = fc1_output.view(len(fc1_output), 3, len(chunk.windows), -1).unbind(2)
        pairs = zip(chunk.windows.values(), groups, strict=True)
        return [layout.partition(qkv, fill) for layout, qkv in pairs]

    def forward(
        self,
        state: list[Tensor],
        weights: Weights,
        chunk: WindowChunk,
        config: ExecutionConfig,
        save: bool,
    ) -> Tensor:
        bias, outputs = self._get_position_bias(weights), []
        # Unchunked execution (the GPU default) saves everything, to avoid recomputation.
        save_all = save and config.chunk_tokens is None
        for qkv, layout, lepe_name in self._iter_head_groups(state, weights, chunk):
            implementation, qkv_heads = self._select_implementation(qkv)
            out, saved = implementation.forward(qkv_heads, self.scale, bias, layout.mask, config)
            state += saved if save else []
            if lepe_name:
                values = _get_value_images(qkv, layout)
                state += [values] if save_all else []
                out = depthwise_conv(values, weights, lepe_name).reshape(out.shape).add_(out)
            outputs.append(out)
        hidden = _merge_windows(outputs, chunk)
        state += [hidden] if save_all else []
        return hidden

    def backward(
        self,
        grad: Tensor,
        state: list[Tensor],
        weights: Weights,
        chunk: WindowChunk,
        config: ExecutionConfig,
        weight_grads: GradientAccumulator,
    ) -> tuple[Tensor, Tensor]:
        group_count, bias, outputs = len(chunk.windows), self._get_position_bias(weights), []
        saved = state[group_count:]
        hidden = saved.pop() if saved and config.chunk_tokens is None else None
        # Every head group saved the same number of tensors.
        saved_count, grad = len(saved) // group_count, grad.view(len(grad), group_count, -1)
        grad_fc1_output = grad.new_empty(len(grad), 3, *grad.shape[1:])
        for i, (qkv, layout, lepe_name) in enumerate(self._iter_head_groups(state, weights, chunk)):
            implementation, qkv_heads = self._select_implementation(qkv)
            group_saved = saved[i * saved_count : (i + 1) * saved_count]
            if lepe_name:
                values = _get_value_images(qkv, layout) if hidden is None else group_saved.pop()
            grad_out = layout.partition(grad[:, i]).contiguous()
            out, grads, grad_bias = implementation.backward(
                grad_out.unflatten(2, qkv_heads.shape[3:]), qkv_heads, group_saved,
                self.scale, bias, layout.mask, config, weight_grads.is_required("table"),
            )  # fmt: skip
            if lepe_name:
                grad_v = depthwise_conv_backward(
                    grad_out.view(values.shape), values, weights, lepe_name, weight_grads
                )
                grads[2] = grad_v.reshape(out.shape).add_(grads[2])
                if hidden is None:
                    out = depthwise_conv(values, weights, lepe_name).reshape(out.shape).add_(out)
            if grad_bias is not None:
                weight_grads.add(
                    "table", _compute_table_gradient(grad_bias, weights["table"], layout)
                )
            if (
                self.pads_input
                and layout.padding is not None
                and weight_grads.is_required("fc1.bias")
            ):
                grads = [part.contiguous() for part in grads]
                padding = [part.flatten(0, 1).index_select(0, layout.padding) for part in grads]
                weight_grads.add("fc1.bias", torch.cat(padding, 1).sum(0).flatten())
            for part, target in zip(grads, grad_fc1_output[:, :, i].unbind(1), strict=True):
                layout.reverse(part, target)
            outputs.append(out)
        return _merge_windows(
            outputs, chunk
        ) if hidden is None else hidden, grad_fc1_output.flatten(1)

    def _get_position_bias(self, weights: Weights) -> Tensor | None:
        table = weights.get("table")
        return (
            None
            if table is None
            else reference.get_relative_position_bias(table, self.geometries[0])
        )

    def _iter_head_groups(
        self, state: list[Tensor], weights: Weights, chunk: WindowChunk
    ) -> Iterator[tuple[Tensor, WindowLayout, str | None]]:
        for (group, layout), qkv in zip(chunk.windows.items(), state, strict=False):
            yield qkv, layout, f"lepe{group}" if f"lepe{group}.weight" in weights else None

    def _select_implementation(self, qkv: Tensor) -> tuple[ModuleType, Tensor]:
        """Return the attention module to use, and its `(windows, N, 3, heads, head_dim)` input."""
        qkv_heads = qkv.unflatten(3, (self.heads // len(self.geometries), -1))
        implementation = (
            efficient_attention
            if efficient_attention.is_supported(qkv_heads)
            else explicit_attention
        )
        return implementation, qkv_heads


def _get_value_images(qkv: Tensor, layout: WindowLayout) -> Tensor:
    """Return the values of each window as a separate image: `(windows, height, width, C)`."""
    return qkv[:, :, 2].contiguous().view(layout.count, layout.height, layout.width, -1)


def _merge_windows(groups: list[Tensor], chunk: WindowChunk) -> Tensor:
    """Convert the windows of each head group to the `(tokens, C)` rows of `chunk`."""
    first, *others = chunk.windows.values()
    if not others:
        return first.reverse(groups[0])
    token_count = groups[0].shape[:2].numel() if first.slots is None else len(first.slots)
    rows = groups[0].new_empty(token_count, len(groups), groups[0].shape[2:].numel())
    for layout, x, target in zip(chunk.windows.values(), groups, rows.unbind(1), strict=True):
        layout.reverse(x, target)
    return rows.flatten(1)


def _compute_table_gradient(grad_bias: Tensor, table: Tensor, layout: WindowLayout) -> Tensor:
    index = reference.get_relative_position_index(layout.height, layout.width, table.device)
    return torch.zeros_like(table).index_add_(0, index, grad_bias.flatten(1).t().to(table.dtype))

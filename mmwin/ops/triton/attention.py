"""Launch the attention kernels, once per head group."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import triton
from torch import Tensor

from mmwin.ops.fused.gradients import GradientAccumulator, Weights
from mmwin.ops.fused.window_attention import WindowAttentionOp
from mmwin.ops.triton import attention_kernels as kernels
from mmwin.ops.triton import launcher
from mmwin.ops.triton.addressing import AttentionSpec

MAX_HEAD_DIM = 64


def is_supported(op: WindowAttentionOp, channels: int) -> bool:
    """Return whether the kernels support `op` on a feature map with `channels`."""
    has_shifted_stripes = any(
        geometry.shift and not (geometry.height and geometry.width) for geometry in op.geometries
    )
    return channels <= MAX_HEAD_DIM * op.heads and not (op.modulated or has_shifted_stripes)


class _HeadGroup(NamedTuple):
    spec: AttentionSpec
    channels: slice
    window_count: int
    block_count: int  # per window
    parameters: list[Tensor | None]  # bias table, padding fill, LePE weight, LePE bias


def _iter_head_groups(
    qkv: Tensor, shape: Sequence[int], op: WindowAttentionOp, weights: Weights
) -> Iterator[_HeadGroup]:
    (batch_size, height, width, channels), group_count = shape, len(op.geometries)
    # Float32 matrix multiplication does not use tensor cores, and needs more registers.
    block_size, head_dim = 32 if qkv.dtype == torch.float32 else 64, channels // op.heads
    for i, geometry in enumerate(op.geometries):
        rows, columns = geometry.compute_axes(height, width)
        names = "table", "fc1.bias" if op.pads_input else "", f"lepe{i}.weight", f"lepe{i}.bias"
        parameters = [weights[name].contiguous() if name in weights else None for name in names]
        window = geometry.height or 0, geometry.width or 0
        spec = AttentionSpec(
            *window,
            rows.shift,
            geometry.centered,
            geometry.mask_padding,
            op.heads // group_count,
            head_dim,
            max(16, triton.next_power_of_2(head_dim)),
            block_size,
            0 < window[0] * window[1] <= block_size,
            channels,
            *(parameter is not None for parameter in parameters[:3]),
        )
        block_count = triton.cdiv(rows.size * columns.size, block_size)
        channel_slice = slice(i * channels // group_count, (i + 1) * channels // group_count)
        yield _HeadGroup(
            spec, channel_slice, batch_size * rows.count * columns.count, block_count, parameters
        )


def forward(
    qkv: Tensor, shape: Sequence[int], op: WindowAttentionOp, weights: Weights, save: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Compute attention on the `(tokens, 3C)` `qkv` of a feature map of `shape` `(B, H, W, C)`.

    Returns the `(tokens, C)` output, the output without LePE, and each softmax's log-sum-exp. The
    last two are valid only if `save` is True.
    """
    out = attention_out = qkv.new_empty(len(qkv), shape[3])
    if save and "lepe0.weight" in weights:
        attention_out = torch.empty_like(out)
    group_count = len(op.geometries)
    lse = qkv.new_empty(group_count, len(qkv) * save, op.heads // group_count, dtype=torch.float32)
    for group, group_lse in zip(_iter_head_groups(qkv, shape, op, weights), lse, strict=True):
        channel_slice = group.channels
        launcher.launch_kernel(
            kernels.window_attention_forward_kernel,
            [group.window_count * group.spec.heads * group.block_count],
            qkv.unflatten(1, (3, -1))[..., channel_slice],
            *group.parameters,
            out[:, channel_slice],
            attention_out[:, channel_slice] if save and group.spec.has_lepe else None,
            group_lse if save else None,
            *shape[1:3],
            op.scale,
            group.spec,
            save,
        )
    return out, attention_out, lse


def backward(
    grad: Tensor,
    qkv: Tensor,
    saved: Sequence[Tensor],
    shape: Sequence[int],
    op: WindowAttentionOp,
    weights: Weights,
    weight_grads: GradientAccumulator,
) -> Tensor:
    """Return the gradient of `qkv`, and store the bias, table and LePE gradients."""
    (attention_out, lse), grad_qkv = saved, torch.empty_like(qkv)
    totals = lse.new_empty(kernels.PARTIAL_SUM_ROW_COUNT, shape[3])
    for i, group in enumerate(_iter_head_groups(qkv, shape, op, weights)):
        spec, channel_slice = group.spec, group.channels
        padded_slots = group.block_count * spec.block_size
        windows_per_program = max(
            1,
            group.window_count * spec.heads * group.block_count // launcher.TARGET_PROGRAM_COUNT,
        )
        window_group_count = triton.cdiv(group.window_count, windows_per_program)
        partial_sums = lse.new_empty(
            window_group_count * group.block_count,
            kernels.PARTIAL_SUM_ROW_COUNT,
            channel_slice.stop - channel_slice.start,
        )
        allocate = lse.new_empty if spec.is_single_block else lse.new_zeros
        grad_logits = (
            allocate(window_group_count, spec.heads, padded_slots, padded_slots)
            if spec.has_bias_table
            else None
        )
        launcher.launch_kernel(
            kernels.window_attention_backward_kernel,
            [window_group_count * spec.heads * group.block_count],
            qkv.unflatten(1, (3, -1))[..., channel_slice],
            *group.parameters[:3],
            None if spec.is_single_block else attention_out[:, channel_slice],
            lse[i],
            grad[:, channel_slice],
            grad_qkv.unflatten(1, (3, -1))[..., channel_slice],
            grad_logits,
            partial_sums,
            *shape[1:3],
            group.window_count,
            windows_per_program,
            op.scale,
            spec,
        )
        torch.sum(partial_sums, 0, out=totals[:, channel_slice])
        if grad_logits is not None and weight_grads.is_required("table"):
            grad_table = weight_grads["table"] = lse.new_empty(weights["table"].shape)
            block_size = triton.next_power_of_2(padded_slots)
            launcher.launch_kernel(
                kernels.position_bias_backward_kernel,
                grad_table.shape,
                grad_logits.sum(0),
                grad_table,
                spec,
                padded_slots,
                block_size,
            )
    weight_grads["fc1.bias"] = totals[kernels.QKV_BIAS_ROWS].flatten()
    if "lepe0.weight" in weights:
        lepe_grads = totals[kernels.LEPE_WEIGHT_ROWS].t().reshape(-1).view(len(lse), -1, 1, 3, 3)
        for i, parts in enumerate(
            zip(lepe_grads, totals[kernels.LEPE_BIAS_ROW].chunk(len(lse)), strict=True)
        ):
            weight_grads[f"lepe{i}.weight"], weight_grads[f"lepe{i}.bias"] = parts
    return grad_qkv

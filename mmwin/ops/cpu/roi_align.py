"""RoIAlign as a weighted gather.

Bilinear sampling and averaging are both separable. Each output bin is therefore a weighted sum of a
few pixels (taps), with weights that are the outer product of one vector per axis.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmwin.ops.cpu.gather import WeightedGather, compute_offsets

MAX_TERMS = 2**22  # per gather, unless a single box has more


class RoIAlignConfig(NamedTuple):
    """The arguments of torchvision's `roi_align`."""

    output_size: Sequence[int]
    spatial_scale: float
    sampling_ratio: int
    aligned: bool


def roi_align(
    feature_maps: Sequence[Tensor], rois: Tensor, levels: Tensor, configs: Sequence[RoIAlignConfig]
) -> Tensor:
    """Pool each RoI from the feature map of its level, and return `(R, C, h, w)`.

    Args:
        feature_maps: One NCHW tensor per level.
        rois: `(R, 5)`: the batch index, then x1, y1, x2 and y2.
        levels: `(R,)`: the index into `feature_maps` of each RoI.
        configs: One per level, all with the same `output_size`.
    """
    parts, order = [], []
    for level, (x, config) in enumerate(zip(feature_maps, configs, strict=False)):
        level_indices = (levels == level).nonzero().flatten()
        rows = x.permute(0, 2, 3, 1).reshape(-1, x.shape[1])
        for gather, box_indices in _iter_gathers(
            rois.detach()[level_indices].to(x.dtype), x.shape, config
        ):
            parts.append(gather(rows))
            order.append(level_indices[box_indices])
    pooled = torch.cat(parts).view(len(rois), *configs[0].output_size, feature_maps[0].shape[1])
    return _PermuteRows.apply(pooled, torch.cat(order).argsort()).permute(0, 3, 1, 2)


class _PermuteRows(torch.autograd.Function):
    """`x[order]` for a permutation `order`. The gradient is a gather, with no accumulation."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, order: Tensor) -> Tensor:
        ctx.save_for_backward(order)
        return x.index_select(0, order)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad.index_select(0, ctx.saved_tensors[0].argsort()), None


def _iter_gathers(
    rois: Tensor, shape: torch.Size, config: RoIAlignConfig
) -> Iterator[tuple[WeightedGather, Tensor]]:
    """Yield at least one gather of bounded size, each with the indices of its RoIs."""
    batch_size, _, height, width = shape
    corners = rois[:, 1:] * config.spatial_scale - (0.5 if config.aligned else 0)
    box_sizes = corners[:, 2:] - corners[:, :2]
    box_sizes = box_sizes if config.aligned else box_sizes.clamp(min=1)
    bin_sizes = box_sizes / box_sizes.new_tensor(config.output_size[::-1])
    bin_count = config.output_size[0] * config.output_size[1]

    # Group the boxes into buckets with similar tap counts per bin.
    tap_counts = torch.full_like(bin_sizes, 2 * config.sampling_ratio)
    if config.sampling_ratio <= 0:
        tap_counts = (
            (bin_sizes.ceil() + 2).clamp(min=2).minimum(bin_sizes.new_tensor([width, height]))
        )
    buckets = tap_counts.log2().ceil().long()
    buckets = buckets[:, 0] * 64 + buckets[:, 1]

    pending: list[tuple[Tensor, ...]] = []

    def flush() -> tuple[WeightedGather, Tensor]:
        index, weights, counts, box_indices = map(torch.cat, zip(*pending, strict=True))
        pending.clear()
        offsets = compute_offsets(counts, index.dtype)
        return WeightedGather(index, weights, offsets, batch_size * height * width), box_indices

    empty = buckets[:0]
    pending.append((empty.int(), rois[:0, 0], empty, empty))
    for bucket in buckets.unique().tolist():
        bucket_indices = (buckets == bucket).nonzero().flatten()
        max_taps = [int(n) for n in tap_counts[bucket_indices].amax(0).tolist()]
        for box_indices in bucket_indices.split(
            max(MAX_TERMS // (bin_count * max_taps[0] * max_taps[1]), 1)
        ):
            (x, x_weights), (y, y_weights) = (
                _compute_axis_taps(
                    corners[box_indices, i],
                    bin_sizes[box_indices, i],
                    size,
                    length,
                    max_taps[i],
                    config,
                )
                for i, (size, length) in enumerate(
                    zip(config.output_size[::-1], (width, height), strict=True)
                )
            )
            y = (y + rois[box_indices, 0, None, None].int() * height) * width
            index = (y[:, :, None, :, None] + x[:, None, :, None, :]).flatten()
            weights = (y_weights[:, :, None, :, None] * x_weights[:, None, :, None, :]).flatten()
            is_nonzero = weights != 0
            term_indices = is_nonzero.nonzero().flatten()
            counts = is_nonzero.view(len(box_indices) * bin_count, -1).sum(1)
            pending.append(
                (
                    index.index_select(0, term_indices),
                    weights.index_select(0, term_indices),
                    counts,
                    box_indices,
                )
            )
            if sum(len(part[0]) for part in pending) > MAX_TERMS:
                yield flush()
    if pending:
        yield flush()


def _compute_axis_taps(
    start: Tensor,
    bin_size: Tensor,
    bin_count: int,
    length: int,
    tap_count: int,
    config: RoIAlignConfig,
) -> tuple[Tensor, Tensor]:
    """Return the `(R, bin_count, tap_count)` pixel indices and weights along one axis."""
    start, bin_size, ratio = start[:, None, None], bin_size[:, None, None], config.sampling_ratio
    bin_start = start + torch.arange(bin_count, dtype=start.dtype)[:, None] * bin_size
    sample_count = torch.full_like(bin_size, ratio) if ratio > 0 else bin_size.ceil().clamp(min=0)
    # Samples outside the feature map have zero weight. At most `max_samples` lie inside.
    max_samples = ratio if ratio > 0 else max(min(int(sample_count.max()), 2 * length + 8), 1)
    sample = torch.arange(max_samples, dtype=start.dtype)
    if max_samples < sample_count.max():
        sample = sample + ((-1 - bin_start) * sample_count / bin_size - 1).floor().nan_to_num(
            0
        ).clamp(min=0)
    position = bin_start + (sample + 0.5) * bin_size / sample_count.clamp(min=1)
    sample_weight = (
        (sample < sample_count) & (position >= -1) & (position <= length)
    ) / sample_count.clamp(min=1)
    position = position.clamp(0, length - 1)
    lower = position.floor()
    pixels = torch.cat([lower, (lower + 1).clamp(max=length - 1)], 2).long()
    weights = torch.cat(
        [(1 - (position - lower)) * sample_weight, (position - lower) * sample_weight], 2
    )
    if ratio > 0:
        return pixels.int(), weights
    first_pixel = pixels[..., :1]  # Adjacent samples share pixels, so their weights are merged.
    merged = weights.new_zeros(*pixels.shape[:2], tap_count)
    merged.scatter_add_(2, (pixels - first_pixel).clamp(0, tap_count - 1), weights)
    return (first_pixel + torch.arange(tap_count)).clamp(max=length - 1).int(), merged

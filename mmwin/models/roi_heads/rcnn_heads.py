"""The optimized RoI extractor, box heads and mask head of the R-CNN family."""

from collections.abc import Sequence
from typing import Any

import torch
import torchvision
from mmcv.ops import RoIAlign
from mmdet import models as upstream
from torch import Tensor
from torch.nn.modules.utils import _pair

from mmwin.models.layers.cpu_optimized import CpuOptimizedMixin, is_mmwin_head, make_contiguous
from mmwin.ops import fused
from mmwin.ops.boxes import compute_areas, promote_to_float32, upload_values
from mmwin.ops.cpu import roi_align as cpu_roi_align
from mmwin.ops.cpu.layers import can_use_cpu_ops
from mmwin.ops.fused.dispatch import get_fallback_reason
from mmwin.ops.mask_targets import can_crop_mask_targets, crop_mask_targets

OUTSIDE_COORDINATE = -1e5  # A box there has no sample on any feature map.


class ConvFCBBoxHead(CpuOptimizedMixin, upstream.ConvFCBBoxHead):
    """The box head of the papers' Cascade R-CNN configs."""

    def prefers_channels_last(self) -> bool:
        return self.num_shared_convs > 0


class Shared2FCBBoxHead(CpuOptimizedMixin, upstream.Shared2FCBBoxHead):
    """The default box head."""

    def prefers_channels_last(self) -> bool:
        return False


class SingleRoIExtractor(CpuOptimizedMixin, upstream.SingleRoIExtractor):
    """Computes RoIAlign as a weighted gather on a CPU, and without a synchronization on a GPU."""

    def forward(
        self, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: float | None = None
    ) -> Tensor:
        layers, use_gather = self.roi_layers, can_use_cpu_ops(*feats, rois)
        if not (
            is_mmwin_head(self)
            and get_fallback_reason(feats[0]) is None
            and all(
                fused.is_unmodified(layer, RoIAlign) and layer.pool_mode == "avg"
                for layer in layers
            )
            and roi_scale_factor is None
            and (
                rois.isfinite().all() and (rois[:, 3:] >= rois[:, 1:3]).all()
                if use_gather
                # torchvision's deterministic RoIAlign needs memory for every pixel of every RoI.
                else not torch.are_deterministic_algorithms_enabled()
            )
        ):
            return upstream.SingleRoIExtractor.forward(
                self, make_contiguous(feats), rois, roi_scale_factor
            )
        feats = prepare_feature_maps(feats)
        rois = rois.type_as(feats[0])
        configs = [
            cpu_roi_align.RoIAlignConfig(
                layer.output_size, layer.spatial_scale, layer.sampling_ratio, layer.aligned
            )
            for layer in layers
        ]
        pool = cpu_roi_align.roi_align if use_gather else _sum_level_poolings
        pooled = pool(feats, rois, self.map_roi_levels(rois, len(feats)), configs)
        return pooled if self.channels_last else pooled.contiguous()

    def map_roi_levels(self, rois: Tensor, num_levels: int) -> Tensor:
        if get_fallback_reason(rois) is not None or rois.element_size() < 4:
            return super().map_roi_levels(rois, num_levels)
        # mmdet's floor(log2(sqrt(area) / finest_scale + 1e-6)), solved for the area.
        min_areas = [((2**i - 1e-6) * self.finest_scale) ** 2 for i in range(1, num_levels)]
        areas = compute_areas(rois[:, 1:].T)
        return torch.bucketize(areas, upload_values(min_areas, areas), right=True)


class FCNMaskHead(CpuOptimizedMixin, upstream.FCNMaskHead):
    """Crops the mask targets from one bitmap per object, instead of one copy per proposal."""

    def get_targets(
        self, sampling_results: list[Any], batch_gt_instances: list[Any], rcnn_train_cfg: Any
    ) -> Tensor:
        if not (
            is_mmwin_head(self)
            and get_fallback_reason(sampling_results[0].pos_priors) is None
            and has_bitmap_masks(batch_gt_instances)
        ):
            return super().get_targets(sampling_results, batch_gt_instances, rcnn_train_cfg)
        object_indices = [result.pos_assigned_gt_inds for result in sampling_results]
        return self.crop_targets(
            [gt_instances.masks for gt_instances in batch_gt_instances],
            torch.cat([torch.full_like(indices, i) for i, indices in enumerate(object_indices)]),
            torch.cat(object_indices),
            torch.cat([result.pos_priors for result in sampling_results]),
            rcnn_train_cfg,
        )

    def crop_targets(
        self, masks: list[Any], images: Tensor, objects: Tensor, boxes: Tensor, train_cfg: Any
    ) -> Tensor:
        """Return the float32 targets of `(N, 4)` `boxes`, each with an image and object index."""
        targets = crop_mask_targets(masks, images, objects, boxes, _pair(train_cfg.mask_size))
        return (targets if train_cfg.get("soft_mask_target") else targets >= 0.5).float()


def has_bitmap_masks(batch_gt_instances: Sequence[Any]) -> bool:
    """Return whether `FCNMaskHead.crop_targets` supports the masks of every image."""
    return all(can_crop_mask_targets(instances.get("masks")) for instances in batch_gt_instances)


def prepare_feature_maps(feature_maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Convert feature maps to the dtype and memory format that RoIAlign reads on their device."""
    if can_use_cpu_ops(*feature_maps):
        return tuple(map(promote_to_float32, feature_maps))
    dtype = torch.promote_types(feature_maps[0].dtype, torch.float32)
    return tuple(x.to(dtype, memory_format=torch.contiguous_format) for x in feature_maps)


def _sum_level_poolings(
    feature_maps: Sequence[Tensor],
    rois: Tensor,
    levels: Tensor,
    configs: Sequence[cpu_roi_align.RoIAlignConfig],
) -> Tensor:
    """Pool all `rois` from every level, each moved outside the levels other than its own.

    There it reads no pixel and gives zeros. Splitting `rois` by level would synchronize.
    """
    level_rois = rois.repeat(len(feature_maps), 1, 1)
    is_other_level = torch.arange(len(feature_maps), device=rois.device)[:, None] != levels
    level_rois[..., 1:].masked_fill_(is_other_level[..., None], OUTSIDE_COORDINATE)
    poolings = (
        torchvision.ops.roi_align(x, boxes, *config)
        for x, boxes, config in zip(feature_maps, level_rois, configs, strict=False)
    )
    total = next(poolings)
    for pooled in poolings:
        total += pooled
    return total

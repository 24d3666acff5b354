"""The region proposal head, whose loss depends on only a few hundred sampled anchors."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet import models as upstream
from mmdet.models.task_modules import AnchorGenerator
from torch import Tensor

from mmwin.models.dense_heads.proposals import (
    can_select_proposals,
    concatenate_levels,
    select_proposals,
)
from mmwin.models.layers.conv import is_unmodified_conv
from mmwin.models.layers.cpu_optimized import CpuOptimizedMixin
from mmwin.models.task_modules.anchor_grid import AnchorGrid
from mmwin.models.task_modules.batched_assignment import PaddedBoxes, assign_batch, can_assign_batch
from mmwin.models.task_modules.batched_sampling import can_sample_batch, sample_batch
from mmwin.ops.boxes import encode_boxes, is_supported_coder, promote_to_float32
from mmwin.ops.fused.dispatch import get_fallback_reason
from mmwin.ops.fused.guards import is_unmodified, is_unpatched


class RPNHead(CpuOptimizedMixin, upstream.RPNHead):
    """Processes all images and levels at once.

    The proposals need no autograd, and the loss needs only the sampled anchors' 3×3 patches. Each
    list of losses holds one sum over all levels.
    """

    def forward(self, x: Sequence[Tensor]) -> Any:
        return tuple([*map(promote_to_float32, outs)] for outs in super().forward(x))

    def loss(self, x: Sequence[Tensor], batch_data_samples: list[Any]) -> dict[str, Any]:
        result = self._compute_sparse_loss(x, batch_data_samples)
        return super().loss(x, batch_data_samples) if result is None else result[0]

    def loss_and_predict(
        self, x: Sequence[Tensor], batch_data_samples: list[Any], proposal_cfg: Any = None
    ) -> tuple[dict[str, Any], list[Any]]:
        # The loss comes first: autocast would give it the weights that it cached under `no_grad`.
        if (result := self._compute_sparse_loss(x, batch_data_samples)) is None:
            return super().loss_and_predict(x, batch_data_samples, proposal_cfg)
        losses, anchors = result
        image_metas = [sample.metainfo for sample in batch_data_samples]
        with torch.no_grad():
            outputs = super().forward(x)
            return losses, self._predict_proposals(outputs, image_metas, proposal_cfg, anchors)

    def predict_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        score_factors: list[Tensor] | None = None,
        batch_img_metas: Any = None,
        cfg: Any = None,
        rescale: bool = False,
        with_nms: bool = True,
    ) -> list[Any]:
        if score_factors is None and not rescale:
            return self._predict_proposals((cls_scores, bbox_preds), batch_img_metas, cfg)
        return super().predict_by_feat(
            cls_scores, bbox_preds, score_factors, batch_img_metas, cfg, rescale, with_nms
        )

    def _predict_proposals(
        self, outputs: Any, image_metas: list[Any], cfg: Any, anchors: Tensor | None = None
    ) -> list[Any]:
        cfg = self.test_cfg if cfg is None else cfg
        if not (self._can_batch(outputs[0]) and can_select_proposals(cfg)):
            outputs = ([*map(promote_to_float32, outs)] for outs in outputs)
            return super().predict_by_feat(*outputs, batch_img_metas=image_metas, cfg=cfg)
        dtype = torch.promote_types(outputs[0][0].dtype, torch.float32)
        if anchors is None or anchors.dtype != dtype:
            anchors = AnchorGrid(self.prior_generator, outputs[0]).compute_anchors(dtype)
        return select_proposals(self, outputs, anchors, image_metas, cfg)

    def _can_batch(self, feature_maps: Sequence[Tensor]) -> bool:
        generator = self.prior_generator
        return (
            get_fallback_reason(feature_maps[0]) is None
            and is_unpatched(self, RPNHead)
            and is_supported_coder(self.bbox_coder)
            and is_unpatched(generator, AnchorGenerator)
            and not generator.use_box_type
            and generator.num_base_priors == [self.num_base_priors] * len(feature_maps)
        )

    def _can_use_sparse_loss(self, x: Sequence[Tensor], samples: Sequence[Any]) -> bool:
        return (
            self._can_batch(x)
            and is_unmodified(self, RPNHead)
            and can_assign_batch(self.assigner, samples)
            and can_sample_batch(self.sampler)
            and not (self.sampler.add_gt_as_proposals or self.reg_decoded_bbox)
            and all(map(is_unmodified_conv, (self.rpn_conv, self.rpn_cls, self.rpn_reg), (3, 1, 1)))
            and is_unmodified(self.loss_cls, upstream.CrossEntropyLoss)
            and self.loss_cls.ignore_index is self.loss_cls.class_weight is None
            and any(
                is_unmodified(self.loss_bbox, loss_class)
                for loss_class in (upstream.L1Loss, upstream.SmoothL1Loss)
            )
            and self.loss_cls.reduction == self.loss_bbox.reduction == "mean"
        )

    def _compute_sparse_loss(
        self, x: Sequence[Tensor], samples: Sequence[Any]
    ) -> tuple[dict[str, Any], Tensor] | None:
        """Return the losses and the `(N, 4)` anchors, or None if the upstream code must run."""
        if not self._can_use_sparse_loss(x, samples):
            return None
        grid = AnchorGrid(self.prior_generator, x)
        image_metas = [sample.metainfo for sample in samples]
        is_excluded = grid.find_excluded_anchors(image_metas, self.train_cfg["allowed_border"])
        if is_excluded is None:  # The upstream code raises an error that explains it.
            return None
        anchors = grid.compute_anchors(torch.float32)
        objects = PaddedBoxes.from_list([sample.gt_instances.bboxes for sample in samples])
        assigned = assign_batch(self.assigner, anchors[None], is_excluded, objects, samples)
        sampled = sample_batch(self.sampler, anchors.expand(len(samples), -1, -1), assigned)
        logits, deltas = self._predict_anchors(x, grid, sampled.indices)

        is_positive, is_used = sampled.is_positive, sampled.is_used
        # As in mmdet, an image counts as having at least one positive and one negative.
        counts = torch.stack([is_positive, is_used ^ is_positive]).sum(2, dtype=logits.dtype)
        avg_factor = counts.clamp_(min=1).sum()
        weights = is_used.to(logits.dtype)
        if self.train_cfg["pos_weight"] > 0:
            weights.masked_fill_(is_positive, self.train_cfg["pos_weight"])
        cls_loss = self._compute_cls_loss(logits, is_positive, weights, avg_factor)

        boxes = objects.gather_assigned(assigned.gather(1, sampled.indices))
        targets = encode_boxes(self.bbox_coder, anchors[sampled.indices], boxes)
        # The other slots are zeroed, because the loss would synchronize to inspect weights.
        errors = torch.where(is_positive[..., None], deltas - targets, 0)
        bbox_loss = self.loss_bbox(errors, torch.zeros_like(errors), avg_factor=avg_factor)
        return dict(loss_rpn_cls=[cls_loss], loss_rpn_bbox=[bbox_loss]), anchors

    def _compute_cls_loss(
        self, logits: Tensor, is_positive: Tensor, weights: Tensor, avg_factor: Tensor
    ) -> Tensor:
        """Return the loss of `(B, S, C)` `logits`, given `(B, S)` targets and `weights`."""
        if not self.use_sigmoid_cls:
            labels = (~is_positive).long().flatten()
            return self.loss_cls(logits.flatten(0, 1), labels, weights.flatten(), avg_factor)
        loss_sum = F.binary_cross_entropy_with_logits(
            logits.squeeze(2), is_positive.to(logits.dtype), weights, reduction="sum"
        )
        return loss_sum / avg_factor * self.loss_cls.loss_weight

    def _predict_anchors(
        self, x: Sequence[Tensor], grid: AnchorGrid, anchor_indices: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the `(B, S, C)` logits and `(B, S, 4)` deltas of the `(B, S)` `anchor_indices`."""
        pixels, base_count = concatenate_levels(x), self.num_base_priors
        indices = grid.compute_patch_indices()[anchor_indices // base_count].flatten(1)[..., None]
        patches = pixels.gather(1, indices.clamp(min=0).expand(-1, -1, pixels.shape[2]))
        patches = (patches * (indices >= 0)).view(*anchor_indices.shape, -1)

        conv = self.rpn_conv
        hidden = F.linear(patches, conv.weight.permute(0, 2, 3, 1).flatten(1), conv.bias).relu()
        base_indices = (anchor_indices % base_count)[..., None, None]
        predictions = []
        for layer in (self.rpn_cls, self.rpn_reg):
            out = F.linear(hidden, layer.weight.flatten(1), layer.bias)
            out = out.unflatten(2, (base_count, -1))
            out = out.gather(2, base_indices.expand(-1, -1, 1, out.shape[3]))
            predictions.append(promote_to_float32(out.squeeze(2)))
        return predictions[0], predictions[1]

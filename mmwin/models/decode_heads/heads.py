"""The optimized decode heads of UperNet and Semantic FPN."""

from typing import Any

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmseg import models as upstream
from torch import Tensor

from mmwin.models.layers.conv import is_unmodified_conv
from mmwin.models.layers.cpu_optimized import CpuOptimizedMixin, is_mmwin_head
from mmwin.ops import fused
from mmwin.ops.cpu.upsampled_loss import upsampled_cross_entropy
from mmwin.ops.cpu.upsampling import convolve_upsampled
from mmwin.ops.fused import dispatch

EPSILON = torch.finfo(torch.float32).eps  # as in mmseg, for a batch with no labeled pixel
#: On a GPU, `UPerHead`'s reordered convolution trades launches for arithmetic. It is used from this
#: product of the finest level's pixels and the squared channels, which saves about 50 GFLOP.
MIN_GPU_CONVOLUTION_SIZE = 2**30


class DecodeHead(CpuOptimizedMixin):
    """Computes an unweighted cross-entropy loss in chunks, or on a GPU without synchronizing."""

    def can_use_gpu_path(self, x: Tensor) -> bool:
        return x.is_cuda and is_mmwin_head(self) and dispatch.get_fallback_reason(x) is None

    def loss_by_feat(self, seg_logits: Tensor, batch_data_samples: list[Any]) -> dict[str, Tensor]:
        criterion = self.loss_decode
        if (
            not (
                (self.can_use_fast_path(seg_logits) or self.can_use_gpu_path(seg_logits))
                and fused.is_unmodified(criterion, upstream.CrossEntropyLoss)
            )
            or (criterion.use_sigmoid or criterion.use_mask or criterion.reduction != "mean")
            or (criterion.class_weight is not None or self.sampler is not None)
        ):
            return super().loss_by_feat(seg_logits, batch_data_samples)

        labels = self._stack_batch_gt(batch_data_samples).squeeze(1)
        ignore_index = -100 if self.ignore_index is None else self.ignore_index
        loss_sum, correct_count = upsampled_cross_entropy(
            seg_logits, labels, self.align_corners, ignore_index
        )
        labeled_count = (labels != ignore_index).sum() + EPSILON
        mean_loss = loss_sum / (labeled_count if criterion.avg_non_ignore else labels.numel())
        accuracy = 100 * (correct_count + EPSILON) / labeled_count
        return {criterion.loss_name: criterion.loss_weight * mean_loss, "acc_seg": accuracy[None]}

    def predict_by_feat(self, seg_logits: Tensor, batch_img_metas: list[Any]) -> Tensor:
        if self.can_use_fast_path(seg_logits):  # Resizing and argmax are then several times faster.
            seg_logits = seg_logits.contiguous(memory_format=torch.channels_last)
        return super().predict_by_feat(seg_logits, batch_img_metas)


class FCNHead(DecodeHead, upstream.FCNHead):
    """UperNet's auxiliary head."""


class FPNHead(DecodeHead, upstream.FPNHead):
    """Semantic FPN's head."""


class UPerHead(DecodeHead, upstream.UPerHead):
    """UperNet's main head, whose last 3×3 convolution reads all levels upsampled to the finest.

    Each level is convolved with its slice of that weight at its own resolution, so the concatenated
    feature map is never materialized.
    """

    def _should_reorder_on_gpu(self, inputs: list[Tensor]) -> bool:
        finest = inputs[self.in_index[0]]
        return (
            self.can_use_gpu_path(finest)
            and finest.numel() // finest.shape[1] * self.channels**2 >= MIN_GPU_CONVOLUTION_SIZE
        )

    def _forward_feature(self, inputs: list[Tensor]) -> Tensor:
        bottleneck = self.fpn_bottleneck
        if not (
            (self.can_use_fast_path(*inputs) or self._should_reorder_on_gpu(inputs))
            and fused.is_unmodified(bottleneck, ConvModule)
            and is_unmodified_conv(bottleneck.conv, 3)
            and bottleneck.order == ("conv", "norm", "act")
            and not (bottleneck.with_explicit_padding or bottleneck.efficient_conv_bn_eval_forward)
        ):
            return super()._forward_feature(inputs)

        inputs = self._transform_inputs(inputs)
        laterals = [conv(x) for conv, x in zip(self.lateral_convs, inputs, strict=False)]
        levels = [top_down := self.psp_forward(inputs)]
        for fpn_conv in reversed(self.fpn_convs):
            lateral = laterals.pop()
            top_down = F.interpolate(
                top_down, lateral.shape[2:], mode="bilinear", align_corners=self.align_corners
            ).add_(lateral)
            levels.insert(0, fpn_conv(top_down))
        del top_down, lateral

        finest, *coarser = levels
        weights = bottleneck.conv.weight.chunk(len(levels), 1)
        out = F.conv2d(finest, weights[0], bottleneck.conv.bias, (1, 1), (1, 1), (1, 1), 1)
        for level, weight in zip(coarser, weights[1:], strict=True):
            out += convolve_upsampled(level, weight, finest.shape[2:], self.align_corners)
        out = bottleneck.norm(out) if bottleneck.with_norm else out
        return bottleneck.activate(out) if bottleneck.with_activation else out

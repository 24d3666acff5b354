"""Select among a detector's candidates, with data-dependent shapes or with static shapes.

Each selection takes scores of shape (N,), and returns the selected indices and their scores.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmwin.export.wrappers import detection_ops

MAX_TOP_K = 3840
"""The largest K of a TopK that TensorRT accepts."""
PADDING_SCORE = -1.0

Selection = tuple[Tensor, Tensor]


class DynamicSelector:
    """Removes rejected candidates, so that later layers do not compute them."""

    def select_where(self, scores: Tensor, mask: Tensor) -> Selection:
        indices = detection_ops.get_true_indices(mask)
        return indices, scores[indices]

    def select_top(self, scores: Tensor, count: int) -> Selection:
        indices = detection_ops.select_top_k(scores, count)
        return indices, scores[indices]

    def apply_nms(
        self,
        boxes: Tensor,
        scores: Tensor,
        nms_config: Any,
        count: int,
        labels: Tensor | None = None,
    ) -> Selection:
        """Select the `count` highest scores that remain after non-maximum suppression."""
        keep_indices = detection_ops.nms(boxes, scores, nms_config, labels)
        order, scores = self.select_top(scores[keep_indices], count)
        return keep_indices[order], scores

    def pool_features(
        self, extractor: Any, feature_maps: Sequence[Tensor], boxes: Tensor
    ) -> Tensor:
        return detection_ops.pool_roi_features(extractor, feature_maps, boxes)


class StaticSelector(DynamicSelector):
    """Gives rejected candidates a negative score, so that the graph needs no NonZero.

    They sort after all others, and therefore never displace or suppress one.
    """

    def select_where(self, scores: Tensor, mask: Tensor) -> Selection:
        return torch.arange(scores.shape[0]), scores.masked_fill(~mask, PADDING_SCORE)

    def select_top(self, scores: Tensor, count: int) -> Selection:
        """A `count` above `MAX_TOP_K` takes several TopK nodes, each excluding earlier results."""
        count = min(count, int(scores.shape[0]))
        remaining, chunks = scores, []
        for start in range(0, count, MAX_TOP_K):
            chunks.append(remaining.topk(min(MAX_TOP_K, count - start)).indices)
            remaining = remaining.scatter(0, chunks[-1], 2 * PADDING_SCORE)
        indices = torch.cat(chunks)
        return indices, scores[indices]

    def apply_nms(
        self,
        boxes: Tensor,
        scores: Tensor,
        nms_config: Any,
        count: int,
        labels: Tensor | None = None,
    ) -> Selection:
        """The output of NMS, which is sorted by score, is padded or truncated to `count`."""
        keep_indices = detection_ops.nms(boxes, scores, nms_config, labels)
        keep_indices = F.pad(keep_indices, (0, count), value=-1).index_select(
            0, torch.arange(count)
        )
        indices = keep_indices.masked_fill(keep_indices < 0, 0)
        return indices, scores[indices].masked_fill(keep_indices < 0, PADDING_SCORE)

    def pool_features(
        self, extractor: Any, feature_maps: Sequence[Tensor], boxes: Tensor
    ) -> Tensor:
        """Every level pools all boxes. Those of other levels are zeroed and take no samples."""
        rois = F.pad(boxes, (1, 0))
        levels = extractor.map_roi_levels(rois, len(extractor.roi_layers))
        features = torch.zeros(())
        for level, layer in enumerate(extractor.roi_layers):
            is_assigned = (levels == level)[:, None]
            pooled = detection_ops.align_rois(
                layer, feature_maps[level], rois * is_assigned.to(rois.dtype)
            )
            features = torch.where(is_assigned[..., None, None], pooled, features)
        return features

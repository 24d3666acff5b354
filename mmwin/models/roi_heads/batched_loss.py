"""The losses of one R-CNN stage, for all images of a batch at once.

The host waits once, for the number of sampled RoIs. The heads then run on no unused slot, so their
batch norm layers see the same RoIs as in mmdet.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from mmdet import models as upstream
from mmdet.models.losses import accuracy
from torch import Tensor

from mmwin.models.task_modules.batched_assignment import PaddedBoxes, assign_batch
from mmwin.models.task_modules.batched_sampling import SampledPriors, sample_batch
from mmwin.ops.boxes import (
    clip_boxes,
    decode_boxes,
    encode_boxes,
    pad_and_stack,
    promote_to_float32,
)
from mmwin.ops.fused.guards import is_unmodified
from mmwin.utils.device import upload_tensor

# These need no weights of 1, which they would synchronize to inspect.
_UNWEIGHTED_BOX_LOSSES = (upstream.L1Loss, upstream.SmoothL1Loss, upstream.GIoULoss)


class GroundTruth(NamedTuple):
    """The data samples of a batch, with their padded boxes and `(B, G)` labels."""

    samples: Sequence[Any]
    objects: PaddedBoxes
    labels: Tensor

    @classmethod
    def from_samples(cls, samples: Sequence[Any]) -> "GroundTruth":
        objects = PaddedBoxes.from_list([sample.gt_instances.bboxes for sample in samples])
        return cls(samples, objects, pad_and_stack([s.gt_instances.labels for s in samples]))


class Proposals(NamedTuple):
    """`(B, N, 4)` boxes, and the `(B, N)` slots that hold none."""

    boxes: Tensor
    is_unused: Tensor

    @classmethod
    def from_list(cls, boxes: Sequence[Tensor]) -> "Proposals":
        padded = PaddedBoxes.from_list(boxes)
        return cls(padded.boxes, upload_tensor(_find_padding(padded), padded.boxes.device))


class SampledRoIs(NamedTuple):
    """The R sampled RoIs of a batch. The first P are the positives."""

    rois: Tensor  # (R, 5): the image index, then the box
    positives: tuple[Tensor, Tensor]  # (P,) image indices, and object indices within the image
    labels: Tensor  # (P,)
    sampled: SampledPriors  # (B, S)
    slot_indices: Tensor  # (R,) into the flattened `sampled`
    object_slot_count: int  # The priors with a lower index are ground truth boxes.


def sample_rois(
    assigner: Any, sampler: Any, proposals: Proposals, ground_truth: GroundTruth
) -> SampledRoIs:
    """Assign `proposals` to objects and sample from them."""
    priors, objects = proposals.boxes, ground_truth.objects
    assigned = assign_batch(assigner, priors, proposals.is_unused, objects, ground_truth.samples)
    object_slot_count = objects.boxes.shape[1] if sampler.add_gt_as_proposals else 0
    if object_slot_count:
        numbers = torch.arange(1, object_slot_count + 1, device="cpu")
        numbers = upload_tensor(torch.where(_find_padding(objects), -1, numbers), priors.device)
        priors, assigned = torch.cat([objects.boxes, priors], 1), torch.cat([numbers, assigned], 1)
    sampled = sample_batch(sampler, priors, assigned)

    slot_indices = sampled.keys.flatten().argsort(descending=True, stable=True)
    on_host = sampled._replace(keys=sampled.keys.cpu())
    slot_indices = slot_indices[: int(on_host.is_used.sum())]
    positive_count = int(on_host.is_positive.sum())

    images = slot_indices // sampled.keys.shape[1]
    prior_indices = sampled.indices.flatten()[slot_indices]
    rois = torch.cat([images[:, None], priors[images, prior_indices]], 1)
    images, prior_indices = images[:positive_count], prior_indices[:positive_count]
    positives = images, assigned[images, prior_indices] - 1
    labels = ground_truth.labels[positives]
    return SampledRoIs(rois, positives, labels, sampled, slot_indices, object_slot_count)


def compute_box_losses(
    head: Any, outputs: dict[str, Tensor], sample: SampledRoIs, objects: PaddedBoxes, cfg: Any
) -> dict[str, Tensor]:
    """Return the losses and the accuracy of the box `head`, from its `outputs` for `sample`."""
    roi_count, positive_count = len(sample.rois), len(sample.labels)
    losses: dict[str, Tensor] = {}
    if roi_count:
        logits = promote_to_float32(outputs["cls_score"])
        labels = F.pad(sample.labels, (0, roi_count - positive_count), value=head.num_classes)
        weights = None
        if cfg.pos_weight > 0 or not is_unmodified(head.loss_cls, upstream.CrossEntropyLoss):
            weights = sample.rois.new_ones(roi_count)
            weights[:positive_count].fill_(cfg.pos_weight if cfg.pos_weight > 0 else 1)
        loss = head.loss_cls(logits, labels, weights, avg_factor=roi_count, reduction_override=None)
        losses.update(loss if isinstance(loss, dict) else dict(loss_cls=loss))
        losses["acc"] = accuracy(logits, labels)

    predictions = _select_class_deltas(head, outputs["bbox_pred"][:positive_count], sample.labels)
    if not positive_count:
        return dict(losses, loss_bbox=predictions.sum())
    priors, targets = sample.rois[:positive_count, 1:], objects.boxes[sample.positives]
    if head.reg_decoded_bbox:
        predictions = decode_boxes(head.bbox_coder, priors, predictions)
    else:
        targets = encode_boxes(head.bbox_coder, priors, targets).to(priors.dtype)
    is_unweighted = any(is_unmodified(head.loss_bbox, cls) for cls in _UNWEIGHTED_BOX_LOSSES)
    weights = None if is_unweighted else torch.ones_like(targets)
    loss = head.loss_bbox(
        predictions, targets, weights, avg_factor=roi_count, reduction_override=None
    )
    return dict(losses, loss_bbox=loss)


def compute_mask_loss(
    head: Any, logits: Tensor, sample: SampledRoIs, ground_truth: GroundTruth, cfg: Any
) -> Tensor:
    """Return the loss of the mask `head`, from its `logits` for the positives of `sample`."""
    logits = promote_to_float32(logits)
    if not len(logits):
        return logits.sum()
    masks = [data_sample.gt_instances.masks for data_sample in ground_truth.samples]
    targets = head.crop_targets(masks, *sample.positives, sample.rois[: len(logits), 1:], cfg)
    labels = torch.zeros_like(sample.labels) if head.class_agnostic else sample.labels
    return head.loss_mask(logits, targets, labels)


@torch.no_grad()
def refine_proposals(
    head: Any, outputs: dict[str, Tensor], sample: SampledRoIs, ground_truth: GroundTruth
) -> Proposals:
    """Return the next cascade stage's proposals: the regressed RoIs, except the ground truth."""
    negative_logits = outputs["cls_score"][len(sample.labels) :, : head.num_classes]
    labels = torch.cat([sample.labels, negative_logits.argmax(1)])
    deltas = _select_class_deltas(head, outputs["bbox_pred"], labels)
    refined = decode_boxes(head.bbox_coder, sample.rois[:, 1:], deltas)
    keys, prior_indices = sample.sampled
    boxes = refined.new_zeros(*keys.shape, 4)
    boxes.view(-1, 4).index_copy_(0, sample.slot_indices, refined)
    boxes = clip_boxes(boxes, [data_sample.metainfo for data_sample in ground_truth.samples])
    return Proposals(boxes, (keys == 0) | (prior_indices < sample.object_slot_count))


def _select_class_deltas(head: Any, deltas: Tensor, labels: Tensor) -> Tensor:
    """Return the `(R, 4)` deltas of each RoI's class."""
    if not head.reg_class_agnostic:
        indices = labels[:, None, None].expand(-1, 1, 4)
        deltas = deltas.unflatten(1, (head.num_classes, 4)).gather(1, indices).squeeze(1)
    return promote_to_float32(deltas)


def _find_padding(padded: PaddedBoxes) -> Tensor:
    """Return the `(B, N)` slots of `padded` that hold no box, on the host."""
    counts = torch.tensor(padded.counts, device="cpu")
    return torch.arange(padded.boxes.shape[1], device="cpu") >= counts[:, None]

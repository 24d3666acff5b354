"""`RandomSampler` for all images of a batch at once, without a synchronization.

Each prior gets a random key. The k candidates with the largest keys are a uniform random subset.
"""

from typing import Any, NamedTuple

import torch
from mmdet.models.task_modules import RandomSampler
from torch import Tensor

from mmwin.ops.fused.guards import is_unpatched

#: The key of a sampled positive is at least this, that of a negative is less, and 0 means unused.
MIN_POSITIVE_KEY = 2**30


class SampledPriors(NamedTuple):
    """`(B, S)` slots: each image's positives, then its negatives, then unused slots."""

    keys: Tensor
    indices: Tensor

    @property
    def is_positive(self) -> Tensor:
        return self.keys >= MIN_POSITIVE_KEY

    @property
    def is_used(self) -> Tensor:
        return self.keys > 0


def can_sample_batch(sampler: Any) -> bool:
    """Return whether `sample_batch` supports `sampler`."""
    return (
        is_unpatched(sampler, RandomSampler)
        and sampler.pos_sampler is sampler.neg_sampler is sampler
        and sampler.num > 0
        and 0 <= sampler.pos_fraction <= 1
    )


def sample_batch(sampler: Any, priors: Tensor, assigned: Tensor) -> SampledPriors:
    """Sample from `(B, N, 4)` `priors`, given their `(B, N)` `gt_inds` from the assigner."""
    slot_count = min(sampler.num, priors.shape[1])
    keys = draw_keys(priors)
    max_positives = min(int(sampler.num * sampler.pos_fraction), slot_count)
    positive_keys, positive_indices = (keys * (assigned > 0)).topk(max_positives)
    is_drawn = positive_keys.sign()  # 0 where an image has fewer positives than `max_positives`
    keys = (keys * (assigned == 0)).scatter_add_(
        1, positive_indices, positive_keys.add(is_drawn, alpha=MIN_POSITIVE_KEY)
    )
    keys, indices = keys.topk(slot_count)
    if sampler.neg_pos_ub >= 0:
        positive_counts = is_drawn.sum(1, keepdim=True)
        max_negatives = (positive_counts.clamp(min=1).double() * sampler.neg_pos_ub).long()
        keys *= torch.arange(slot_count, device=keys.device) < positive_counts + max_negatives
    return SampledPriors(keys, indices)


def draw_keys(priors: Tensor) -> Tensor:
    """Return a random key for each of the `(B, N, 4)` `priors`."""
    shape = priors.shape[:2]
    return torch.randint(1, MIN_POSITIVE_KEY, shape, dtype=torch.int32, device=priors.device)

"""MixUp augmentation of image pairs during training."""

from typing import Any

import numpy as np
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmwin.registry import HOOKS


@HOOKS.register_module()
class MixUpHook(Hook):
    """Blends each image pair with a random pair of the same batch.

    Args:
        alpha: The blend weight is sampled from Beta(alpha, alpha).
        start: The fraction of the run after which MixUp begins, so that it scales with the
            schedule.
    """

    def __init__(self, alpha: float = 1.2, start: float = 0.0) -> None:
        self.alpha, self.start = alpha, start

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if runner.iter < self.start * runner.max_iters:
            return
        inputs, samples = list(data_batch["inputs"]), data_batch["data_samples"]
        targets = [sample.target for sample in samples]
        for index, other_index in enumerate(np.random.permutation(len(inputs))):
            weight = np.random.beta(self.alpha, self.alpha)
            data_batch["inputs"][index] = inputs[index].lerp(inputs[other_index], weight)
            samples[index].target = targets[index].lerp(targets[other_index], weight)

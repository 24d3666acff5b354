"""Run a config's parameter schedulers without a Runner."""

import numpy as np
import torch
from mmengine.registry import PARAM_SCHEDULERS


def compute_lr_factors(cfg, iteration_count):
    """Return the learning rate at each iteration, as a multiple of the optimizer's."""
    base_lr = cfg.optim_wrapper.optimizer.lr
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], base_lr)
    defaults = dict(optimizer=optimizer, end=iteration_count)
    schedulers = [
        PARAM_SCHEDULERS.build(defaults | dict(scheduler)) for scheduler in cfg.param_scheduler
    ]
    assert not any(scheduler.by_epoch for scheduler in schedulers)
    lr_factors = []
    for _ in range(iteration_count):
        lr_factors.append(optimizer.param_groups[0]["lr"] / base_lr)
        optimizer.step()
        for scheduler in schedulers:
            scheduler.step()
    return np.array(lr_factors)

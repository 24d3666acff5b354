"""Describe the batch over which a run's batch norm layers compute their statistics."""

from mmengine.runner import Runner
from torch import nn


def describe_batch_norm(runner: Runner) -> str | None:
    """Return a line for the log, or None if the model has no batch norm."""
    layers = [
        module
        for module in runner.model.modules()
        if isinstance(module, nn.modules.batchnorm._BatchNorm)
    ]
    process_batch_size = getattr(runner.train_dataloader.batch_sampler, "batch_size", None)
    if not layers or not process_batch_size:
        return None
    is_synchronized = any(isinstance(layer, nn.SyncBatchNorm) for layer in layers)
    image_count = process_batch_size * (runner.world_size if is_synchronized else 1)
    accumulation_count = getattr(runner.optim_wrapper, "_accumulative_counts", 1)
    step_image_count = process_batch_size * runner.world_size * accumulation_count
    return f"Batch norm: statistics over {image_count} of the {step_image_count} images per step."

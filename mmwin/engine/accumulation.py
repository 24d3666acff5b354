"""Keep checkpoints and weight averages consistent with gradient accumulation."""

import math
from typing import Any

import torch
from mmengine.dist import all_reduce
from mmengine.hooks import EMAHook
from mmengine.runner import Runner

from mmwin.utils.model import unwrap_model


def get_accumulation_count(runner: Runner) -> int:
    """Return the number of iterations per optimizer step."""
    return getattr(runner.optim_wrapper, "_accumulative_counts", 1)


def has_unaveraged_gradients(runner: Runner) -> bool:
    """Return whether the ranks may hold different gradients, accumulated since the last sync."""
    return (
        runner.world_size > 1
        and get_accumulation_count(runner) > 1
        and getattr(runner, "_gradients_averaged_at", None) != runner.optim_wrapper.inner_count
    )


def average_pending_gradients(runner: Runner) -> None:
    """Replace each rank's accumulated gradients by their mean. Every rank must call this.

    DDP reduces gradients only in the last iteration of an accumulation window, and only rank 0
    writes a checkpoint. The reduction is linear, so averaging early changes the next optimizer
    step by rounding only.
    """
    if not has_unaveraged_gradients(runner):
        return
    runner._gradients_averaged_at = runner.optim_wrapper.inner_count
    parameters = list(unwrap_model(runner.model).parameters())
    # A parameter can be unused on some ranks, and all ranks must reduce the same tensors.
    rank_counts = torch.tensor([int(parameter.grad is not None) for parameter in parameters])
    all_reduce(rank_counts)
    for parameter, rank_count in zip(parameters, rank_counts.tolist(), strict=True):
        if rank_count:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            gradient = parameter.grad.contiguous()
            all_reduce(gradient)
            parameter.grad.copy_(gradient / runner.world_size)


def restore_pending_gradients(
    runner: Runner, checkpoint: dict[str, Any], batch_ratio: float
) -> None:
    """Load the gradients of the accumulation window in which `checkpoint` was saved.

    Args:
        runner: The runner that resumes from `checkpoint`.
        checkpoint: Its `gradients` are the mean over the ranks, times the loss scale.
        batch_ratio: Samples per optimizer step in the saved run, divided by those in `runner`.
            It gives the saved samples the same weight as the other samples of the next step.
    """
    saved_scale = (checkpoint["optimizer"].get("loss_scaler") or {}).get("scale")
    scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
    scale = (saved_scale or scaler.get_scale()) if scaler and scaler.is_enabled() else 1.0
    factor = batch_ratio * scale / (saved_scale or 1.0)
    gradients = checkpoint.get("gradients", {})
    for name, parameter in unwrap_model(runner.model).named_parameters():
        if name in gradients:
            parameter.grad = torch.empty_like(parameter).copy_(gradients[name]).mul_(factor)


def align_ema_with_optimizer(runner: Runner) -> None:
    """Align EMA updates with optimizer steps if `interval` is a multiple of the window length.

    Call this between `train_step` and the `after_train_iter` hooks. MMEngine's averaged model
    counts its own calls in `steps`, copies the weights at 0 and updates at multiples of
    `interval`. Unaligned, it would start from the initial weights and miss the last step.
    """
    window_length = get_accumulation_count(runner)
    if window_length == 1 or not runner.optim_wrapper.should_update():
        return
    for hook in runner.hooks:
        if isinstance(hook, EMAHook) and hook.ema_model.interval % window_length == 0:
            call_count = int(hook.ema_model.steps)
            window_count = math.ceil(call_count / window_length)
            is_first_step = call_count < window_length
            hook.ema_model.steps.fill_(0 if is_first_step else window_count * window_length)

"""Plan the learning rate for a run's batch size."""

import math
from typing import Any

from mmwin.config.changes import ConfigPlan, Priority
from mmwin.config.utils import get_by_path, get_type_name, iter_dicts

LEARNING_RATE_KEY = "optim_wrapper.optimizer.lr"


def plan_learning_rate(
    plan: ConfigPlan, batch_size: int, fine_tuning: Any, *, is_batch_planned: bool
) -> str:
    """Scale a recipe's learning rate to the batch, and return a line that describes the result.

    An explicit rate is not scaled. An explicit `auto_scale_lr.enable` decides for any rate.

    Args:
        plan: The plan to add to.
        batch_size: The number of images per optimizer step.
        fine_tuning: The recipe's defaults for a custom dataset, if they apply.
        is_batch_planned: Whether mmwin has adapted the batch to the data or to the process count.
    """
    cfg, explicit_keys = plan.draft, plan.explicit_keys
    scaling = cfg.get("auto_scale_lr") or {}
    optimizers = [node for node in iter_dicts(cfg.optim_wrapper) if "lr" in node]

    def format_rates(factor: float = 1) -> str:
        return ", ".join(f"{optimizer['lr'] * factor:.3g}" for optimizer in optimizers)

    is_explicit = any(path[-1] == "lr" for path in explicit_keys.find("optim_wrapper"))
    if not (base_batch_size := scaling.get("base_batch_size")):
        explanation = (
            "as given" if is_explicit else "unscaled: auto_scale_lr.base_batch_size is not set"
        )
        return f"Learning rate: {format_rates()}, {explanation}."
    factor = batch_size / base_batch_size
    explanation = f"the config's {format_rates()} is for a batch of {base_batch_size}"
    if scaling.get("enable"):  # The runner scales the rate, and not the schedulers' limits.
        if is_batch_planned:
            _scale_scheduler_limits(plan, factor, explanation)
        return f"Learning rate: {format_rates(factor)} ({explanation}; auto_scale_lr is enabled)."
    if not is_batch_planned:
        return f"Learning rate: {explanation}, unscaled."

    line = f"Learning rate: {format_rates()}, as given."
    if not (is_explicit or "auto_scale_lr.enable" in explicit_keys):
        if fine_tuning and (recipe_lr := get_by_path(cfg, LEARNING_RATE_KEY)):
            factor = fine_tuning.lr * math.sqrt(batch_size / fine_tuning.batch_size) / recipe_lr
            explanation = (
                f"the fine-tuning default is {fine_tuning.lr:.3g} "
                f"for a batch of {fine_tuning.batch_size}; --lr overrides it"
            )
        for optimizer in optimizers:
            optimizer["lr"] *= factor
        _scale_scheduler_limits(plan, factor, explanation)
        line = f"Learning rate: {format_rates()} ({explanation})."
    scaling.update(enable=False, base_batch_size=batch_size)
    priority = Priority.DERIVED if plan.is_resolved else Priority.DEFAULT
    if not plan.record("the learning rate is for this batch", priority):
        cfg.optim_wrapper.setdefault("accumulative_counts", 1)
        plan.record("the saved config must not accumulate to auto_scale_lr.base_batch_size")
    return line


def _scale_scheduler_limits(plan: ConfigPlan, factor: float, reason: str) -> None:
    for scheduler in iter_dicts(plan.draft.get("param_scheduler")):
        for key in ("eta_min", "eta_max"):
            if get_type_name(scheduler).endswith("LR") and isinstance(scheduler.get(key), float):
                scheduler[key] *= factor
    plan.record(reason)

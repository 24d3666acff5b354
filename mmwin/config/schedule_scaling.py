"""Change the training length, and rescale the schedulers, hooks and intervals accordingly."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from mmengine import Config

from mmwin.config.utils import find_by_type, get_by_path, get_type_name, iter_dicts

#: The largest fraction of a run that an iteration-based warmup may span.
WARMUP_FRACTION = 0.1
MAX_WARMUP_STEPS = 500  # optimizer steps
INTERVAL_KEYS = (
    "train_cfg.val_interval",
    "train_cfg.val_begin",
    "default_hooks.checkpoint.interval",
    "default_hooks.checkpoint.save_begin",
)
#: The suffixes of a hook's arguments that count epochs, and of those that count iterations.
EPOCH_SUFFIXES = ("_epoch", "_epochs")
ITERATION_SUFFIXES = ("_iter", "_iters")
#: The arguments of a scheduler that count epochs or iterations.
SCHEDULER_COUNT_KEYS = {
    "begin",
    "end",
    "T_max",
    "step_size",
    "total_steps",
    "milestones",
    "periods",
}
#: The settings, besides `param_scheduler`, that scale with the training length.
LENGTH_DEPENDENT_KEYS = ("custom_hooks", "train_cfg.dynamic_intervals", *INTERVAL_KEYS)


def get_length_key(cfg: Config) -> str:
    return "max_epochs" if cfg.train_cfg.get("max_epochs") else "max_iters"


def set_training_length(
    cfg: Config,
    old_lengths: Mapping[str, int],
    new_length: int,
    epoch_length: int,
    repeat_count: int = 1,
) -> int:
    """Set the training length of `cfg` in place, and return the total number of iterations.

    Args:
        cfg: The config.
        old_lengths: The length for which `param_scheduler` and each key in `LENGTH_DEPENDENT_KEYS`
            was written.
        new_length: The new `max_epochs` or `max_iters`, whichever `cfg.train_cfg` uses.
        epoch_length: The number of iterations in one pass over the data.
        repeat_count: The number of passes over the data in one epoch of `old_lengths`.
    """
    loop = cfg.train_cfg
    by_epoch = get_length_key(cfg) == "max_epochs"
    loop[get_length_key(cfg)] = new_length
    iteration_count = new_length * epoch_length if by_epoch else new_length

    def scale_count(count: float, key: str) -> int:
        return max(1, round(count * new_length / old_lengths[key]))

    def scale_interval(count: Any, key: str) -> Any:
        if type(count) is not int or count <= 1:
            return count
        min_interval = 1 if by_epoch else epoch_length  # A shorter interval only slows the run.
        return max(scale_count(count, key), min(count, min_interval))

    def estimate_old_iterations(key: str) -> int:
        return (
            (cfg.get("fitted_iterations") or old_lengths[key] * repeat_count * epoch_length)
            if by_epoch
            else old_lengths[key]
        )

    if cfg.get("param_scheduler"):
        key = "param_scheduler"
        ratio = iteration_count / estimate_old_iterations(key)
        cfg.param_scheduler = _rescale_schedulers(
            cfg, by_epoch, old_lengths[key], iteration_count, epoch_length, ratio
        )
    if by_epoch:
        _scale_hook_epochs(cfg, old_lengths["custom_hooks"], new_length)
    _scale_hook_iterations(
        cfg, iteration_count / estimate_old_iterations("custom_hooks"), iteration_count
    )
    cfg.fitted_iterations = iteration_count  # Allows the saved config to be rescaled again.
    for key in INTERVAL_KEYS:
        if count := get_by_path(cfg, key):
            cfg.merge_from_dict({key: scale_interval(count, key)})
    if dynamic_intervals := loop.get("dynamic_intervals"):
        key = "train_cfg.dynamic_intervals"
        cfg.merge_from_dict(
            {key: [tuple(scale_count(n, key) for n in pair) for pair in dynamic_intervals]}
        )
    return iteration_count


def limit_logging_interval(cfg: Config, iteration_count: int) -> None:
    """Shorten the logging interval, so that a short run logs its warmup."""
    if logger := (cfg.get("default_hooks") or {}).get("logger"):
        logger["interval"] = min(
            logger.get("interval", 10), math.ceil(WARMUP_FRACTION * iteration_count)
        )


def scale_iteration_counts(cfg: Config, factor: float) -> None:
    """Multiply the iteration counts of an epoch-based run by `factor`, for a new batch size."""
    for scheduler in iter_dicts(cfg.get("param_scheduler")):
        if not scheduler.get("by_epoch", True):
            _convert_scheduler_counts(scheduler, lambda count: round(count * factor))
    _scale_hook_iterations(cfg, factor)
    checkpoint_hook = (cfg.get("default_hooks") or {}).get("checkpoint") or {}
    if not checkpoint_hook.get("by_epoch", True):
        for name in _find_count_arguments(checkpoint_hook, ("interval", "save_begin")):
            checkpoint_hook[name] = max(1, round(checkpoint_hook[name] * factor))
    if "fitted_iterations" in cfg:
        cfg.fitted_iterations = round(cfg.fitted_iterations * factor)


def build_warmup_cosine_schedulers(
    iteration_count: int, accumulation_count: int
) -> list[dict[str, Any]]:
    """Return the fine-tuning scheduler configs: a linear warmup, then cosine annealing."""
    warmup_length = min(
        round(WARMUP_FRACTION * iteration_count), MAX_WARMUP_STEPS * accumulation_count
    )
    cosine = dict(
        type="CosineAnnealingLR", by_epoch=False, begin=warmup_length, end=iteration_count
    )
    linear = dict(type="LinearLR", start_factor=0.01, by_epoch=False, begin=0, end=warmup_length)
    return [linear, cosine] if warmup_length > 1 else [cosine]


def _find_count_arguments(hook: dict[str, Any], suffixes: tuple[str, ...]) -> list[str]:
    """Return the names of the positive integer arguments that end in one of `suffixes`."""
    return [
        name
        for name, value in hook.items()
        if name.endswith(suffixes) and type(value) is int and value > 0
    ]


def _scale_hook_iterations(cfg: Config, ratio: float, iteration_count: float = math.inf) -> None:
    for hook in cfg.get("custom_hooks") or []:
        for name in _find_count_arguments(hook, ITERATION_SUFFIXES):
            count = max(1, round(hook[name] * ratio))
            # A count beyond the end was written for a larger dataset, of unknown length.
            hook[name] = (
                count if count <= iteration_count else math.ceil(WARMUP_FRACTION * iteration_count)
            )


def _scale_hook_epochs(cfg: Config, old_epochs: int, new_epochs: int) -> None:
    def scale_counts(hook: dict[str, Any]) -> None:
        for name in _find_count_arguments(hook, EPOCH_SUFFIXES):
            if hook[name] == 1:
                continue
            count = round(hook[name] * new_epochs / old_epochs)
            if name == "switch_epoch" and hook[name] < old_epochs:  # It counts from 0.
                count = min(count, new_epochs - 1)
            hook[name] = max(1, count)

    hooks = cfg.get("custom_hooks") or []
    for hook in find_by_type(hooks, "YOLOXModeSwitchHook"):
        hook.setdefault("num_last_epochs", 15)  # mmdet's default
    for hook in hooks:
        scale_counts(hook)
    for hook in find_by_type(hooks, "SwitchRecipeHook"):  # It takes one recipe per epoch.
        recipes: dict[int, dict[str, Any]] = {}
        for recipe in sorted(hook["schedule"], key=lambda recipe: recipe["action_epoch"]):
            scale_counts(recipe)
            recipes.setdefault(recipe["action_epoch"], {}).update(recipe)
        hook["schedule"] = list(recipes.values())


def _rescale_schedulers(
    cfg: Config,
    by_epoch: bool,
    old_length: int,
    iteration_count: int,
    epoch_length: int,
    iteration_ratio: float,
) -> list[dict[str, Any]]:
    """Return iteration-based schedulers, with each event at the same fraction of the run."""
    schedulers = [scheduler for scheduler in iter_dicts(cfg.param_scheduler) if "type" in scheduler]
    is_ratio_exact = not by_epoch or "fitted_iterations" in cfg
    warmup_lengths = [
        scheduler.get("end", 0)
        for scheduler in schedulers
        if get_type_name(scheduler).startswith(("Linear", "Constant", "Quadratic"))
        and not scheduler.get("by_epoch", True)
        and not scheduler.get("begin")
    ]
    warmup_length = max(warmup_lengths, default=0)

    def convert_epochs(count: float) -> int:
        return round(count * iteration_count / old_length if by_epoch else count * epoch_length)

    def convert_iterations(count: float) -> int:
        if is_ratio_exact or not warmup_length:
            return round(count * iteration_ratio)
        warmup_ratio = min(1, WARMUP_FRACTION * iteration_count / warmup_length)
        if count <= warmup_length:
            return round(count * warmup_ratio)
        return round(max(count * iteration_ratio, warmup_length * warmup_ratio))

    for scheduler in schedulers:
        if not get_type_name(scheduler).startswith("ReduceOnPlateau"):  # It steps on validation.
            _convert_scheduler_counts(
                scheduler, convert_epochs if scheduler.get("by_epoch", True) else convert_iterations
            )
    # In MMEngine, a one-step warmup would leave the learning rate at its initial value.
    return [
        scheduler
        for scheduler in schedulers
        if scheduler.get("end", iteration_count) - scheduler.get("begin", 0) > 1
    ]


def _convert_scheduler_counts(scheduler: dict[str, Any], convert: Callable[[float], int]) -> None:
    scheduler.pop("convert_to_iter_based", None)
    scheduler["by_epoch"] = False
    span = scheduler.get("end", 0) - scheduler.get("begin", 0)
    ends_at_minimum, fills_span = scheduler.get("T_max") == span - 1, scheduler.get("T_max") == span
    for key in scheduler.keys() & {"begin", "end"}:
        scheduler[key] = convert(scheduler[key])
    for key in scheduler.keys() & {"T_max", "step_size", "total_steps"}:
        scheduler[key] = scheduler[key] and max(1, convert(scheduler[key]))
    for key in scheduler.keys() & {"milestones", "periods"}:
        scheduler[key] = [max(1, convert(count)) for count in scheduler[key]]
    if fills_span and span > 0:
        scheduler["T_max"] = max(1, scheduler["end"] - scheduler.get("begin", 0))
    if ends_at_minimum:  # Past T_max, the cosine would rise again.
        scheduler["end"] = scheduler.get("begin", 0) + scheduler["T_max"] + 1
    if get_type_name(scheduler).startswith("Exponential"):
        scheduler["gamma"] **= 1000 / max(1, convert(1000))

"""Scale a config's exponential moving averages (EMA) to its batch size and training length.

`EMAHook` runs after every iteration, so its `interval`, `begin_iter` and `gamma` count iterations.
Its `momentum` applies once per `interval`.
"""

import math
from typing import Any

from mmengine import Config

from mmwin.config.utils import find_by_type, get_type_name

DEFAULT_MOMENTUM = 2e-4
#: The default `gamma` of each `ema_type` that begins with a higher momentum.
DEFAULT_GAMMAS = {"ExpMomentumEMA": 2000, "MomentumAnnealingEMA": 100}
#: An average spans at most this fraction of its updates, so the initial weights keep exp(-10).
MAX_SPAN_FRACTION = 0.1


def find_ema_hooks(cfg: Config) -> list[dict[str, Any]]:
    """Return the `EMAHook` configs that have a momentum, so excluding arithmetic means."""
    hooks = find_by_type(cfg.get("custom_hooks"), "EMAHook")
    return [hook for hook in hooks if _get_ema_type(hook) != "StochasticWeightAverage"]


def scale_to_accumulation(hook: dict[str, Any], accumulation_count: int) -> None:
    """Adapt a hook that was written for one iteration per optimizer step."""
    hook["interval"] = hook.get("interval", 1) * accumulation_count
    if gamma := _get_gamma(hook):
        hook["gamma"] = gamma * accumulation_count


def scale_to_batch(hook: dict[str, Any], batch_ratio: float) -> None:
    """Keep the span in samples when the effective batch size is multiplied by `batch_ratio`."""
    hook["momentum"] = 1 - (1 - hook.get("momentum", DEFAULT_MOMENTUM)) ** batch_ratio
    if gamma := _get_gamma(hook):
        hook["gamma"] = max(1, round(gamma / batch_ratio))


def limit_span(hook: dict[str, Any], iteration_count: int, epoch_length: int) -> None:
    """Raise the momentum and shorten its warmup to span at most `MAX_SPAN_FRACTION` of the run."""
    update_count = len(_get_update_iterations(hook, iteration_count, epoch_length))
    min_momentum = -math.expm1(-1 / (MAX_SPAN_FRACTION * max(1, update_count)))
    hook["momentum"] = max(hook.get("momentum", DEFAULT_MOMENTUM), min_momentum)
    if _get_ema_type(hook) == "ExpMomentumEMA":
        hook["gamma"] = min(_get_gamma(hook), math.ceil(MAX_SPAN_FRACTION * iteration_count))


def compute_initial_weight_fraction(
    hook: dict[str, Any], iteration_count: int, epoch_length: int
) -> float:
    """Return the coefficient of the initial weights in the EMA after `iteration_count`."""
    if _get_gamma(hook):  # The momentum starts near 1.
        return 0.0
    update_count = len(_get_update_iterations(hook, iteration_count, epoch_length))
    return (1 - hook.get("momentum", DEFAULT_MOMENTUM)) ** max(1, update_count)


def _get_update_iterations(hook: dict[str, Any], iteration_count: int, epoch_length: int) -> range:
    """Return the iterations of the updates that follow the first copy of the weights."""
    start = max(1, hook.get("begin_iter", 0), (hook.get("begin_epoch", 0) - 1) * epoch_length + 1)
    interval = hook.get("interval", 1)
    return range(start + interval, iteration_count + 1, interval)


def _get_ema_type(hook: dict[str, Any]) -> str:
    return get_type_name({"type": hook.get("ema_type")})


def _get_gamma(hook: dict[str, Any]) -> int:
    return hook.get("gamma", DEFAULT_GAMMAS.get(_get_ema_type(hook), 0))

"""Write the options `seed`, `early_stop` and `logger` into a config."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from mmengine import Config

from mmwin.config.utils import find_by_type
from mmwin.engine.loggers import LOGGERS, require_logger_packages
from mmwin.errors import InvalidArgumentError, require_choice

MAX_SEED = 2**32 - 1  # NumPy's limit


def apply_run_options(
    cfg: Config,
    *,
    seed: int | None = None,
    early_stop: int | None = None,
    logger: str | Sequence[str] | None = None,
    validate: bool = True,
) -> None:
    """Validate the options, apply them to `cfg`, and require the packages of its loggers.

    Args:
        cfg: The config to update.
        seed: The random seed.
        early_stop: The number of consecutive validations without improvement that ends training.
        logger: One or more keys of `LOGGERS`, in addition to the config's backends.
        validate: Whether the run validates.
    """
    if seed is not None:
        if not _is_integer(seed) or not 0 <= seed <= MAX_SEED:
            raise InvalidArgumentError(
                f"`seed` must be an integer from 0 to {MAX_SEED}, got {seed!r}."
            )
        cfg.randomness = {**(cfg.get("randomness") or {}), "seed": int(seed)}
    if early_stop is not None:
        _enable_early_stopping(cfg, early_stop, validate)
    names: Any = logger if isinstance(logger, list | tuple) else [] if logger is None else [logger]
    for name in names:
        _add_logger(cfg, LOGGERS[require_choice("`logger`", name, LOGGERS)])
    require_logger_packages(cfg.get("visualizer"))


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _enable_early_stopping(cfg: Config, validation_count: int, validate: bool) -> None:
    if not _is_integer(validation_count) or validation_count < 1:
        raise InvalidArgumentError(
            f"`early_stop` must be an integer of at least 1, got {validation_count!r}."
        )
    if not validate:
        raise InvalidArgumentError("`early_stop` needs validation, which is disabled for this run.")
    cfg.default_hooks = cfg.get("default_hooks") or {}
    if not find_by_type([cfg.default_hooks, cfg.get("custom_hooks")], "EarlyStoppingHook"):
        cfg.default_hooks.early_stopping = dict(type="mmwin.EarlyStoppingHook")
    # A hook of the config keeps its metric and its other arguments.
    for hook in find_by_type([cfg.default_hooks, cfg.get("custom_hooks")], "EarlyStoppingHook"):
        hook["patience"] = int(validation_count)  # MMEngine's name for this count


def _add_logger(cfg: Config, backend_type: str) -> None:
    cfg.visualizer = cfg.get("visualizer") or dict(type="Visualizer")
    backends = cfg.visualizer.get("vis_backends") or [dict(type="LocalVisBackend")]
    backends = [backends] if isinstance(backends, dict) else backends
    if not find_by_type(backends, backend_type):
        cfg.visualizer.vis_backends = [*backends, dict(type=backend_type)]

"""Train or evaluate from a config, for any of the four tasks.

Everything that mmwin adds is first written into the config. The copy in the work directory
therefore describes the complete run, and the upstream tools can reproduce it.
"""

import inspect
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.device import get_device
from mmengine.dist import barrier, is_main_process
from mmengine.hooks import CheckpointHook
from mmengine.registry import RUNNERS
from mmengine.runner import Runner

from mmwin.checkpoints.config_diff import load_checkpoint_config
from mmwin.checkpoints.migration import migrate_config
from mmwin.config.data_paths import require_data
from mmwin.config.utils import add_custom_hook, iter_dicts
from mmwin.engine.device_selection import select_device
from mmwin.engine.task_defaults import apply_task_defaults
from mmwin.engine.work_directory import (
    create_work_directory,
    delete_previous_run,
    resolve_moved_weights,
)
from mmwin.errors import MmwinError
from mmwin.tasks import TASKS, get_task

SPLITS = ("train", "val", "test")
TRAINING_SECTIONS = ("train_dataloader", "train_cfg", "optim_wrapper")
TEST_SECTIONS = ("test_dataloader", "test_cfg", "test_evaluator")
# keyed by `by_epoch`
UPSTREAM_LOOP_TYPES = {True: "EpochBasedTrainLoop", False: "IterBasedTrainLoop"}


def train(cfg: Config, *, overwrite: bool = False) -> Runner:
    """Train, and return the runner. If `overwrite`, delete a previous run's checkpoints first."""
    require_sections(cfg, *TRAINING_SECTIONS)
    require_data(cfg, "train", "val")
    _make_resumable(cfg)
    if not cfg.get("resume"):
        resolve_moved_weights(cfg, get_work_directory(cfg))
    runner = _build_runner(cfg)
    if overwrite and "overwrite" in inspect.signature(runner.train).parameters:
        runner.train(overwrite=True)
        return runner
    if overwrite:  # The config has its own `runner_type`.
        if is_main_process():
            delete_previous_run(cfg, runner.work_dir)
        barrier()
        resolve_moved_weights(cfg, runner.work_dir)
        runner._load_from = cfg.get("load_from")
    runner.train()
    return runner


def evaluate(cfg: Config, *, as_given: bool = False) -> dict[str, Any]:
    """Evaluate the checkpoint `cfg.load_from` on the test split, and return the metrics.

    Unless `as_given` is True, the settings recorded in the checkpoint override those of the config
    file.
    """
    if not as_given:
        require_sections(cfg, *TEST_SECTIONS)
        require_data(cfg, "test")
        load_checkpoint_config(cfg)
    return build_test_runner(cfg).test()


def build_test_runner(cfg: Config) -> Runner:
    """Return a runner whose `test` evaluates `cfg.load_from` with the settings of `cfg`."""
    require_sections(cfg, *TEST_SECTIONS)
    require_data(cfg, "test")
    cfg.test_dataloader.persistent_workers = False  # The dataset is iterated once.
    return _build_runner(cfg)


def get_work_directory(cfg: Config) -> str:
    """Return `cfg.work_dir`, or a directory under `work_dirs/` named after the config file."""
    return cfg.get("work_dir") or str(Path("work_dirs", Path(cfg.filename or "run").stem))


def _get_dataloader_configs(cfg: Config) -> list[dict[str, Any]]:
    loaders = (cfg.get(f"{split}_dataloader") for split in SPLITS)
    return [loader for loader in loaders if loader]


def require_sections(cfg: Config, *names: str) -> None:
    """Raise `MmwinError` unless `cfg` sets `model` and each of the top-level keys `names`."""
    if missing_names := [name for name in ("model", *names) if cfg.get(name) is None]:
        raise MmwinError(
            f"{cfg.filename} sets no {', '.join(missing_names)}. Add it to the config."
        )


def _make_resumable(cfg: Config) -> None:
    """Replace the upstream loop and checkpoint hook with mmwin's, and add the resume hooks."""
    loop = cfg.train_cfg
    loop_type = loop.get("type") or UPSTREAM_LOOP_TYPES[bool(loop.pop("by_epoch"))]
    if loop_type in UPSTREAM_LOOP_TYPES.values():
        loop.type = f"mmwin.{loop_type}"
    cfg.default_hooks = cfg.get("default_hooks") or {}
    hooks = cfg.default_hooks
    hooks.setdefault("checkpoint", dict(type="CheckpointHook", interval=1))
    for hook in iter_dicts([hooks, cfg.get("custom_hooks")]):
        if hook.get("type") in ("CheckpointHook", "mmengine.CheckpointHook", CheckpointHook):
            hook["type"] = "mmwin.CheckpointHook"
    hooks.setdefault("resume", dict(type="mmwin.ResumeHook"))
    hooks.setdefault("curves", dict(type="mmwin.CurvesHook"))
    if cfg.get("inherit_fingerprints"):
        add_custom_hook(cfg, "mmwin.FingerprintHook")


def _build_runner(cfg: Config) -> Runner:
    migrate_config(cfg)
    cfg.work_dir = get_work_directory(cfg)
    cfg.setdefault("runner_type", "mmwin.Runner")
    custom_imports = cfg.get("custom_imports") or {}
    module_names = custom_imports.get("imports", [])
    module_names = [module_names] if isinstance(module_names, str) else module_names
    cfg.custom_imports = {
        **custom_imports,
        "imports": list(dict.fromkeys(["mmwin", *module_names])),
    }
    if (cfg.get("default_hooks") or {}).get("curves", True) is None:
        del cfg.default_hooks["curves"]  # MMEngine accepts None only for its built-in hooks.
    select_device(cfg)
    for loader in _get_dataloader_configs(cfg):
        _set_dataloader_defaults(loader)
    if cfg.get("default_scope") in TASKS:
        get_task(cfg).suppress_library_warnings()
        apply_task_defaults(cfg)
    for metric in iter_dicts([cfg.get("val_evaluator"), cfg.get("test_evaluator")]):
        if metric.get("type") in ("CocoMetric", "mmdet.CocoMetric"):
            metric["type"] = "mmwin.CocoMetric"
    create_work_directory(cfg.work_dir)
    return RUNNERS.build(cfg)


def _set_dataloader_defaults(loader: dict[str, Any]) -> None:
    """Default to persistent workers, and to pinned memory so that GPU copies overlap compute."""
    if not loader.get("num_workers"):
        loader["persistent_workers"] = False
    loader.setdefault("persistent_workers", True)
    if get_device() == "cuda":
        loader.setdefault("pin_memory", True)

"""The summary that is printed when training has finished."""

import itertools
import os
import shlex
from contextlib import suppress
from pathlib import Path

from mmengine.dist import is_main_process
from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner

from mmwin.checkpoints import CheckpointMetadata, embedded_config
from mmwin.checkpoints.migration import SETTINGS_KEY
from mmwin.config.import_paths import get_custom_imports
from mmwin.config.utils import find_by_type
from mmwin.engine.hooks.checkpoint_hook import find_last_checkpoint
from mmwin.errors import InvalidArgumentError, MmwinError
from mmwin.evaluation.zero_scores import format_zero_scores
from mmwin.tasks import TASKS, Detection, get_task
from mmwin.utils.model import unwrap_model


def summarize_training(runner: Runner, data: str | Path | None) -> list[str]:
    """Return lines that list the best checkpoint, its metric and the next commands.

    Args:
        runner: The runner that has finished training.
        data: The dataset directory that the run was started with, if any.
    """
    message_hub = runner.message_hub
    is_stopped_early = getattr(runner.train_loop, "stop_training", False)
    outcome = "stopped early" if is_stopped_early else "has finished"
    lines = ["", f"Training {outcome} after {runner.iter:,} iterations."]
    best_checkpoint = None
    for hook in runner.hooks:
        metric_names = (
            hook.key_indicators if isinstance(hook, CheckpointHook) and hook.save_best else []
        )
        for metric_name in metric_names:
            suffix = f"_{metric_name}" if len(metric_names) > 1 else ""
            if path := message_hub.get_info(f"best_ckpt{suffix}"):
                metric_text = f"{metric_name} {message_hub.get_info(f'best_score{suffix}'):.4g}"
                lines.append(
                    f"Best checkpoint: {_shorten_path(path)} "
                    f"({metric_text} on the validation split)"
                )
                best_checkpoint = best_checkpoint or path
    if last_path := find_last_checkpoint(runner.work_dir):
        lines.append(f"Last checkpoint: {_shorten_path(last_path)}")
    if evaluator := getattr(runner.val_loop, "evaluator", None):
        lines += format_zero_scores(evaluator.metrics, message_hub.get_info("best_score"))
    lines += runner.cfg.get("score_notes") or []
    if (checkpoint := best_checkpoint or last_path) and is_main_process():
        commands = _build_next_commands(runner, _shorten_path(checkpoint), data)
        lines += ["Next:"] * bool(commands)
        lines += [f"  mmwin {shlex.join(command)}" for command in commands]
    return lines


def _build_next_commands(
    runner: Runner, checkpoint: str, data: str | Path | None
) -> list[list[str]]:
    """Return the arguments of the commands that test, run and export `checkpoint`."""
    cfg = runner.cfg
    # Unlike the user's file, the resolved config has the classes and the size that were trained.
    default_path = Path(runner.work_dir, f"{Path(cfg.filename or runner.timestamp).stem}.py")
    config = _shorten_path(getattr(runner, "saved_config_path", None) or default_path)
    needs_config = _needs_config_file(runner)
    commands = []
    if data and not needs_config:
        commands.append(["test", checkpoint, "--data", _shorten_path(data)])
    elif all(cfg.get(key) is not None for key in ("test_dataloader", "test_cfg", "test_evaluator")):
        commands.append(["test", config, checkpoint])
    if cfg.get("default_scope") not in TASKS or not cfg.get("test_dataloader"):
        return commands
    config_flags = ["--config", config] if needs_config else []
    names = (f"model{f'-{number}' * (number > 1)}.onnx" for number in itertools.count(1))
    onnx_path = next(name for name in names if not os.path.lexists(name))
    backbone_flags = [] if _is_exportable(runner) else ["--backbone"]
    return [
        *commands,
        ["predict", checkpoint, _find_example_image(runner) or "IMAGES", *config_flags],
        ["export", checkpoint, onnx_path, *config_flags, *backbone_flags],
    ]


def _needs_config_file(runner: Runner) -> bool:
    """Return whether the model needs code or settings that an embedded config cannot supply."""
    if get_custom_imports(runner.cfg):  # Importing a module can also replace a registered class.
        return True
    metadata = CheckpointMetadata("", {"cfg": runner.cfg.pretty_text, SETTINGS_KEY: {}})
    try:
        embedded_config.build_test_config(metadata)
    except MmwinError:
        return True
    return False


def _is_exportable(runner: Runner) -> bool:
    from mmwin.export.wrappers.detection_checks import require_exportable

    if find_by_type(runner.cfg.model, "Mask2FormerHead"):  # PyTorch cannot export its decoder.
        return False
    try:
        if isinstance(get_task(runner.cfg), Detection):
            require_exportable(unwrap_model(runner.model))
    except InvalidArgumentError:
        return False
    return True


def _find_example_image(runner: Runner) -> str | None:
    """Return the path of the first validation image, or else of the first training image."""
    for loop in filter(None, (runner.val_loop, runner.train_loop)):
        with suppress(AttributeError, LookupError, TypeError):  # A dataset need not have paths.
            sample = loop.dataloader.dataset.get_data_info(0)
            path = sample.get("img_path") or sample.get("input") or sample["target"]
            if os.path.isfile(path):
                return _shorten_path(path)
    return None


def _shorten_path(path: str | Path) -> str:
    """Return `path` as a command's argument: relative to the working directory if inside it."""
    is_under_cwd = os.path.isabs(path) and Path(path).is_relative_to(Path.cwd())
    text = os.path.relpath(path) if is_under_cwd else os.path.expanduser(path)
    return os.path.join(os.curdir, text) if text.startswith("-") else text

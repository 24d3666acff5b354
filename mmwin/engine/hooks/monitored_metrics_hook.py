"""Verify before the first step that validation produces every metric that the run monitors."""

import difflib
import io
import logging
from collections.abc import Collection, Iterator
from contextlib import ExitStack, redirect_stdout
from typing import Any

import torch
from mmengine import runner as upstream
from mmengine.dist import broadcast_object_list, is_main_process
from mmengine.evaluator import DumpResults
from mmengine.hooks import CheckpointHook, EarlyStoppingHook, Hook
from mmengine.optim.scheduler import ReduceOnPlateauParamScheduler
from mmengine.runner import Runner

from mmwin.config.utils import iter_dicts
from mmwin.errors import MmwinError, format_items
from mmwin.registry import HOOKS
from mmwin.utils.model import unwrap_model

#: Packages whose metric names do not depend on the samples, and whose hooks add no metric.
LIBRARY_PACKAGES = ("mmwin", "mmengine", "mmdet", "mmseg", "mmpretrain")
OUTPUT_ARGUMENTS = ("output_dir", "outfile_prefix", "out_dir", "seg_out_dir")


@HOOKS.register_module()
class MonitoredMetricsHook(Hook):
    """Raises if `save_best`, early stopping or a plateau scheduler names an unknown metric.

    The names come from evaluating one sample. If that is inconclusive, the first validation
    supplies them.
    """

    priority = 69  # after custom hooks, which may add metrics, and before ParamSchedulerHook

    def before_train(self, runner: Runner) -> None:
        monitors = dict(_iter_monitors(runner))
        if runner.val_loop is None:
            for name, setting in monitors.items():
                if setting != "save_best":
                    runner.logger.warning(
                        f"{setting} is {name!r}, but has no effect: this run does not validate."
                    )
            return
        unverified_names = monitors.keys() - _get_declared_names(runner)
        if not unverified_names or _has_custom_validation(runner):
            return
        results = [_find_metric_names(runner, unverified_names) if is_main_process() else None]
        broadcast_object_list(results)
        if results[0]:
            _require_monitors(runner, results[0])

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        if metrics:
            _require_monitors(runner, metrics)


def _iter_monitors(runner: Runner) -> Iterator[tuple[str, str]]:
    """Yield the name of each monitored metric, and the setting that names it."""
    for hook in runner.hooks:
        if isinstance(hook, CheckpointHook) and hook.save_best:
            yield from ((name, "save_best") for name in hook.key_indicators if name != "auto")
    for hook in runner.hooks:
        if isinstance(hook, EarlyStoppingHook) and hook.monitor != "auto":
            yield hook.monitor, "EarlyStoppingHook's monitor"
    schedulers = runner.param_schedulers or []
    for group in schedulers.values() if isinstance(schedulers, dict) else [schedulers]:
        for scheduler in group:
            if isinstance(scheduler, ReduceOnPlateauParamScheduler):
                yield scheduler.monitor, "param_scheduler's monitor"


def _require_monitors(runner: Runner, metric_names: Collection[str]) -> None:
    for name, setting in _iter_monitors(runner):
        if name not in metric_names:
            closest = difflib.get_close_matches(name, list(metric_names), n=1, cutoff=0.4)
            raise MmwinError(
                f"{runner.cfg.filename or 'The config'}: {setting} is {name!r}, but validation "
                f"produces only {format_items(metric_names, 16)}. "
                f"Set it to one of these{f', such as {closest[0]!r}' if closest else ''}."
            )


def _get_declared_names(runner: Runner) -> set[str]:
    """Return the names that the shipped recipes monitor, which need no evaluation to verify."""
    names = set()
    for metric in runner.val_evaluator.metrics:
        if not getattr(metric, "prefix", None):
            names |= {type(metric).__name__} & {"PSNR"}
            names |= {"mIoU"} if "mIoU" in (getattr(metric, "metrics", None) or ()) else set()
    return names


def _is_library_object(value: object) -> bool:
    return type(value).__module__.partition(".")[0] in LIBRARY_PACKAGES


def _has_custom_validation(runner: Runner) -> bool:
    """Return whether a user-defined loop or hook may add metrics to those of the evaluator."""
    hooks = [hook for hook in runner.hooks if "after_val_epoch" in vars(type(hook))]
    return not all(map(_is_library_object, [runner.val_loop, *hooks]))


def _find_metric_names(runner: Runner, monitored_names: Collection[str]) -> list[str] | None:
    """Return the names of the validation metrics, or None if they cannot be determined yet."""
    names = _evaluate_samples(runner, 1)
    is_conclusive = all(map(_is_library_object, runner.val_evaluator.metrics))
    if is_conclusive or set(monitored_names) <= set(names or ()):
        return names
    # A user-defined metric may omit the names of classes that one sample lacks.
    runner.logger.info(f"Validating once to find the metrics {format_items(monitored_names)}.")
    return _evaluate_samples(runner, len(runner.val_dataloader.dataset))


def _evaluate_samples(runner: Runner, sample_count: int) -> list[str] | None:
    """Evaluate the first samples with a new evaluator that writes no files, and return its keys."""
    evaluator_cfg = runner.cfg.to_dict().get("val_evaluator")
    for metric_cfg in iter_dicts(evaluator_cfg):
        for key in OUTPUT_ARGUMENTS:
            metric_cfg.pop(key, None)
    model, loader = unwrap_model(runner.model), runner.val_dataloader
    with ExitStack() as stack:
        stack.callback(model.train, model.training)
        stack.callback(logging.disable, logging.root.manager.disable)
        stack.enter_context(redirect_stdout(io.StringIO()))
        stack.enter_context(torch.no_grad())
        logging.disable(logging.ERROR)
        model.eval()
        try:
            evaluator = upstream.Runner.build_evaluator(runner, evaluator_cfg)
            evaluator.dataset_meta = runner.val_evaluator.dataset_meta
            for index in range(sample_count):
                batch = loader.collate_fn([loader.dataset[index]])
                evaluator.process(data_samples=model.val_step(batch), data_batch=batch)
            scores = {
                metric: metric.compute_metrics(metric.results)
                for metric in evaluator.metrics
                if not isinstance(metric, DumpResults)
            }
        except Exception:  # A metric may reject this subset, or an untrained model's outputs.
            return None
    if not all(scores.values()):  # as when there are no detections
        return None
    return [
        f"{metric.prefix}/{name}" if metric.prefix else name
        for metric, values in scores.items()
        for name in values
    ]

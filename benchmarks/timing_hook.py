"""A hook that times a command's iterations, in mmwin's tools and in OpenMMLab's."""

import json
import time
from pathlib import Path

import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS


@HOOKS.register_module()
class TimingHook(Hook):
    """Writes the mean seconds per iteration to `file`, excluding the first `warmup_count`.

    The time includes data loading and, in a test, evaluation.
    """

    priority = "LOWEST"

    def __init__(self, file: str, warmup_count: int) -> None:
        self.file, self.warmup_count, self.start_time = Path(file), warmup_count, 0.0

    def before_train_iter(self, runner, batch_idx: int, data_batch=None) -> None:
        if batch_idx == self.warmup_count:
            self.start_time = _read_clock()

    before_test_iter = before_train_iter  # An `after_test_iter` hook would force full outputs.

    def after_train_iter(self, runner, *_, **__) -> None:
        if self.is_last_train_iter(runner):
            self._write_mean(runner.max_iters)

    def after_test_epoch(self, runner, metrics=None) -> None:
        self._write_mean(len(runner.test_dataloader))

    def _write_mean(self, iteration_count: int) -> None:
        elapsed = _read_clock() - self.start_time
        self.file.write_text(json.dumps(elapsed / (iteration_count - self.warmup_count)))


def _read_clock() -> float:
    """Return the time at which the GPU, if there is one, has finished its queued work."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()

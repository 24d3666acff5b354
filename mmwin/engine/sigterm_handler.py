"""Save a checkpoint before exiting on SIGTERM, which schedulers and containers use to end a job."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from mmengine.dist import all_reduce, barrier
from mmengine.runner import Runner

from mmwin.engine.accumulation import average_pending_gradients
from mmwin.engine.hooks.checkpoint_hook import CheckpointHook
from mmwin.utils.process import handle_sigterm


class SigtermHandler:
    """Defers SIGTERM until the run reaches a point from which it can resume."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.is_requested = False

    @contextmanager
    def defer_signal(self) -> Iterator[None]:
        """Within this context, SIGTERM only sets `is_requested`."""
        with handle_sigterm(self._record_signal):
            yield

    @contextmanager
    def allow_immediate_exit(self) -> Iterator[None]:
        """Save a checkpoint, then let SIGTERM terminate the process, as validation can be long."""
        self._save_checkpoint()
        self.exit_if_requested()
        with handle_sigterm(signal.SIG_DFL):
            yield

    def exit_if_requested(self) -> None:
        """Save and exit if any rank has received SIGTERM. Every rank must call this."""
        request_count = torch.tensor(int(self.is_requested))
        all_reduce(request_count)
        if request_count:
            self._save_checkpoint()
            barrier()
            self.runner.logger.info(
                f"Stopped by SIGTERM after iteration {self.runner.iter}. Continue with --resume."
            )
            raise SystemExit(128 + signal.SIGTERM)

    def _record_signal(self, *_: object) -> None:
        self.is_requested = True
        # The dataloader's workers may receive SIGTERM too, and PyTorch's SIGCHLD handler would then
        # raise in the middle of a step.
        if hasattr(signal, "SIGCHLD"):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def _save_checkpoint(self) -> None:
        average_pending_gradients(self.runner)
        for hook in self.runner.hooks:
            if isinstance(hook, CheckpointHook):
                hook.save_progress(self.runner)

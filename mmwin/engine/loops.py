"""MMEngine's two training loops, extended to resume exactly where they stopped.

A resumed loop skips the indices of past batches without loading them. Each iteration seeds the
random generators from the run's seed and the iteration index, so there is no generator state to
restore.

On a GPU the host does not wait for an iteration. Its loss is checked when the logger or a
checkpoint next reads the message hub.
"""

import itertools
import math
import random
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from mmengine import runner as upstream
from torch.utils.data import DataLoader

from mmwin.engine.accumulation import align_ema_with_optimizer
from mmwin.engine.deferred_scalars import ScalarQueue, defer_scalars
from mmwin.engine.sigterm_handler import SigtermHandler
from mmwin.errors import MmwinError
from mmwin.registry import LOOPS

# Keys in the message hub, which every checkpoint saves.
SAMPLER_SEED_KEY = "sampler_seed"
BATCHES_DONE_KEY = "batches_done_in_epoch"
#: In float16 the loss scaler skips a step that overflowed. Exceeding this count means divergence.
MAX_CONSECUTIVE_OVERFLOWS = 20
MAX_UNCHECKED_ITERATIONS = 50  # MMEngine's toolboxes log at this interval or a longer one.


class _ResumableBatchSampler:
    """A batch sampler that begins at `start_index`, and yields nothing until that is set."""

    def __init__(self, batch_sampler: Any, is_infinite: bool) -> None:
        self.batch_sampler, self.is_infinite = batch_sampler, is_infinite
        self.start_index: int | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self.batch_sampler, name)

    def __len__(self) -> int:
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[list[int]]:
        if self.start_index is not None:
            batches = self._iter_epochs() if self.is_infinite else self.batch_sampler
            yield from itertools.islice(batches, self.start_index, None)

    def _iter_epochs(self) -> Iterator[list[int]]:
        for epoch in itertools.count():
            if hasattr(self.sampler, "set_epoch"):
                self.sampler.set_epoch(epoch)
            yield from self.batch_sampler


class _ResumableLoop(upstream.BaseLoop):
    """The logic common to the epoch-based and the iteration-based loop."""

    is_infinite: bool
    overflow_count = 0  # consecutive iterations with a non-finite loss

    def __init__(
        self, runner: upstream.Runner, dataloader: DataLoader | dict, **options: Any
    ) -> None:
        diff_rank_seed = runner._randomness_cfg.get("diff_rank_seed", False)
        loader = runner.build_dataloader(dataloader, runner.seed, diff_rank_seed)
        if not len(loader):
            raise MmwinError(
                f"The training dataset yields no batch: it has {len(loader.dataset)} usable "
                "samples. `mmwin check` lists the dropped samples and the reasons."
            )
        self.batch_sampler = _ResumableBatchSampler(loader.batch_sampler, self.is_infinite)
        # DataLoader rejects assignment to this attribute.
        vars(loader)["batch_sampler"] = self.batch_sampler
        self.sigterm_handler = SigtermHandler(runner)
        self.scalar_queue = ScalarQueue()
        super().__init__(runner, loader, **options)

    def run(self) -> torch.nn.Module:
        message_hub, sampler = self.runner.message_hub, self.batch_sampler.sampler
        if hasattr(sampler, "seed"):  # The sampler was built before the checkpoint was loaded.
            sampler.seed = message_hub.get_info(SAMPLER_SEED_KEY, sampler.seed)
            message_hub.update_info(SAMPLER_SEED_KEY, sampler.seed)
        with self.sigterm_handler.defer_signal(), defer_scalars(self.runner, self.scalar_queue):
            self.runner.call_hook("before_train")
            try:
                self.train()
            finally:  # After an error too, as a non-finite loss may be its cause.
                self.scalar_queue.flush()
            if self.runner.val_loop is not None and not self.stop_training:
                self.validate()
            self.runner.call_hook("after_train")
        return self.runner.model

    @cached_property
    def batch_norms(self) -> list[torch.nn.Module]:
        modules = self.runner.model.modules()
        return [module for module in modules if getattr(module, "running_var", None) is not None]

    def train(self) -> None:
        """Run the remaining iterations, and every validation except the final one."""
        raise NotImplementedError

    def iter_batches(self, start_index: int) -> Iterator[Any]:
        """Yield the dataloader's batches from `start_index` on. Save and exit on SIGTERM."""
        self.batch_sampler.start_index = start_index
        iterator = None
        while True:
            try:
                if iterator is None:
                    iterator = iter(self.dataloader)  # This consumes a random number.
                _seed_generators(self.runner.seed, self._iter)
                batch = next(iterator)
            except StopIteration:
                return
            except Exception:
                # Otherwise SIGTERM has terminated the workers.
                if not self.sigterm_handler.is_requested:
                    raise
            self.sigterm_handler.exit_if_requested()
            yield batch

    def run_step(self, batch_index: int, batch: Any) -> None:
        """Run one training iteration. Divergence raises before a hook can save the weights."""
        runner = self.runner
        runner.call_hook("before_train_iter", batch_idx=batch_index, data_batch=batch)
        losses = runner.model.train_step(batch, optim_wrapper=runner.optim_wrapper)
        check_loss = partial(self.check_loss, self._iter + 1)
        self.scalar_queue.append("loss check", losses.get("loss", 0), check_loss)
        if runner.distributed:  # Rank 0 would save without knowing the other ranks' queues.
            self.scalar_queue.flush()
        if _has_loss_scaler(runner):
            _reset_overflowed_statistics(self.batch_norms)
        align_ema_with_optimizer(runner)
        runner.call_hook(
            "after_train_iter", batch_idx=batch_index, data_batch=batch, outputs=losses
        )
        self._iter += 1
        if self._iter % MAX_UNCHECKED_ITERATIONS == 0:
            self.scalar_queue.flush()

    def check_loss(self, iteration: int, loss: float) -> None:
        """Raise if `loss` is not finite, unless a loss scaler may still skip that iteration."""
        self.overflow_count = 0 if math.isfinite(loss) else self.overflow_count + 1
        max_overflows = MAX_CONSECUTIVE_OVERFLOWS if _has_loss_scaler(self.runner) else 0
        if self.overflow_count > max_overflows:
            raise MmwinError(
                f"The loss is not finite at iteration {iteration}. The checkpoints in "
                f"{self.runner.work_dir} are intact. Lower the learning rate, set "
                "optim_wrapper.clip_grad, or look for invalid samples with `mmwin check`."
            )

    def validate_if_due(self, completed_count: int, total_count: int) -> None:
        self._decide_current_val_interval()
        is_due = (
            self.val_begin <= completed_count < total_count
            and completed_count % self.val_interval == 0
        )
        if is_due and self.runner.val_loop is not None:
            self.validate()

    def validate(self) -> None:
        self.scalar_queue.flush()
        with self.sigterm_handler.allow_immediate_exit():
            self.runner.val_loop.run()


@LOOPS.register_module()
class EpochBasedTrainLoop(_ResumableLoop, upstream.EpochBasedTrainLoop):
    """Trains for `max_epochs`, and can resume in the middle of an epoch."""

    is_infinite = False

    def train(self) -> None:
        while self._epoch < self._max_epochs and not self.stop_training:
            self.run_epoch()
            self.validate_if_due(self._epoch, self._max_epochs)

    def run_epoch(self) -> None:
        message_hub = self.runner.message_hub
        self.runner.call_hook("before_train_epoch")
        self.runner.model.train()
        start_index = message_hub.get_info(BATCHES_DONE_KEY, 0)
        for batch_index, batch in enumerate(self.iter_batches(start_index), start_index):
            message_hub.update_info(BATCHES_DONE_KEY, batch_index + 1)
            self.run_step(batch_index, batch)
        message_hub.update_info(BATCHES_DONE_KEY, 0)
        self.runner.call_hook("after_train_epoch")
        self._epoch += 1


@LOOPS.register_module()
class IterBasedTrainLoop(_ResumableLoop, upstream.IterBasedTrainLoop):
    """Trains for `max_iters`, cycling through the dataset with no pause between epochs."""

    is_infinite = True

    def train(self) -> None:
        self.runner.call_hook("before_train_epoch")
        batches = self.iter_batches(self._iter)
        while self._iter < self._max_iters and not self.stop_training:
            self.runner.model.train()
            self.run_step(self._iter, next(batches))
            self.validate_if_due(self._iter, self._max_iters)
        self.runner.call_hook("after_train_epoch")


def _has_loss_scaler(runner: upstream.Runner) -> bool:
    scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
    return bool(scaler and scaler.is_enabled())


def _reset_overflowed_statistics(norms: list[Any]) -> None:
    """Reset non-finite batch norm statistics, whose update the loss scaler cannot skip."""
    for norm in norms:
        if norm.training:
            norm.running_mean.nan_to_num_(0.0, 0.0, 0.0)
            norm.running_var.nan_to_num_(1.0, 1.0, 1.0)


def _seed_generators(*entropy: int) -> None:
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)

"""Gradient accumulation, against uninterrupted runs and runs with the full batch in one step."""

import os
import signal
import sys
from pathlib import Path

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from mmwin.compat import unpickling
from mmwin.engine import launch
from mmwin.engine.hooks.checkpoint_hook import find_last_checkpoint
from tests.utils.linear_runs import build_linear_config
from tests.utils.subprocesses import run_command

NO_VALIDATION = dict(val_cfg=None, val_dataloader=None, val_evaluator=None)


@HOOKS.register_module(force=True)
class TerminateHook(Hook):
    """Sends SIGTERM to the last rank during `iteration`."""

    def __init__(self, iteration):
        self.iteration = iteration

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter + 1 == self.iteration and runner.rank == runner.world_size - 1:
            os.kill(os.getpid(), signal.SIGTERM)


@pytest.fixture
def batch_independent_model(monkeypatch):
    for layer in (torch.nn.Dropout, torch.nn.BatchNorm1d):
        monkeypatch.setattr(layer, "forward", lambda self, x: x)


def build_config(work_dir, batch_size, accumulation_count, sample_count=16, **ema_options):
    cfg = build_linear_config(work_dir, **NO_VALIDATION, param_scheduler=None)
    cfg.train_cfg.max_epochs = 2
    cfg.train_dataloader.batch_size = batch_size
    cfg.train_dataloader.dataset.size = sample_count
    cfg.optim_wrapper = dict(
        optimizer=dict(type="SGD", lr=0.05), accumulative_counts=accumulation_count
    )
    cfg.custom_hooks[0].update(interval=accumulation_count, **ema_options)
    return cfg


def load_weights(work_dir):
    """Return the averaged and the raw weights of the last checkpoint."""
    checkpoint = unpickling.load(find_last_checkpoint(work_dir))
    del checkpoint["ema_state_dict"]["steps"]
    return checkpoint["state_dict"], checkpoint["ema_state_dict"]


@pytest.mark.usefixtures("batch_independent_model")
@pytest.mark.parametrize(
    ("sample_count", "epoch_count", "ema_options"),
    [(16, 2, {}), (16, 2, dict(begin_epoch=2)), (14, 1, {})],
    ids=["complete windows", "begin_epoch", "incomplete last window"],
)
def test_ema_with_accumulation_matches_full_batch(tmp_path, sample_count, epoch_count, ema_options):
    for name, batch_size, count in [("full_batch", 4, 1), ("accumulated", 1, 4)]:
        cfg = build_config(tmp_path / name, batch_size, count, sample_count, **ema_options)
        cfg.train_cfg.max_epochs = epoch_count
        launch.train(cfg)
    torch.testing.assert_close(
        load_weights(tmp_path / "accumulated"), load_weights(tmp_path / "full_batch")
    )


@pytest.mark.usefixtures("batch_independent_model")
def test_resume_with_different_batch_size_keeps_gradients_and_ema(tmp_path):
    launch.train(build_config(tmp_path / "expected", 4, 1))
    cfg = build_config(tmp_path / "resumed", 1, 4)
    cfg.custom_hooks.append(dict(type="TerminateHook", iteration=10))
    with pytest.raises(SystemExit):
        launch.train(cfg)
    cfg = build_config(tmp_path / "resumed", 2, 2)
    cfg.resume = True
    launch.train(cfg)
    torch.testing.assert_close(
        load_weights(tmp_path / "resumed"), load_weights(tmp_path / "expected")
    )


def compare_resumed_with_uninterrupted(by_epoch):
    def train(work_dir, **overrides):
        overrides |= {"launcher": "pytorch", "optim_wrapper.accumulative_counts": 4}
        overrides |= {"train_dataloader.dataset.size": 20, **NO_VALIDATION}
        iteration = overrides.pop("terminate_at", None)
        cfg = build_linear_config(Path(f"{work_dir}_{by_epoch}"), by_epoch, **overrides)
        cfg.custom_hooks.append(dict(type="TerminateHook", iteration=iteration))
        runner = launch.train(cfg)
        torch.distributed.barrier()
        return dict(runner.model.named_parameters())

    expected = train("expected")
    # Iteration 5 is the first of its window.
    checkpoint = f"expected_{by_epoch}/{'epoch_1' if by_epoch else 'iter_5'}.pth"
    actual = train("scheduled", resume=True, load_from=checkpoint)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    with pytest.raises(SystemExit):
        train("terminated", terminate_at=7)
    torch.distributed.barrier()
    torch.testing.assert_close(train("terminated", resume=True), expected)


def run_rank(rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2")
    rendezvous = Path("rendezvous").resolve().as_uri()
    torch.distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=2)
    for by_epoch in (True, False):
        compare_resumed_with_uninterrupted(by_epoch)
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_resume_with_two_ranks_keeps_gradients_of_both(tmp_path):
    code = (
        "import mmwin, torch; from tests.engine.test_accumulation import run_rank; "
        "torch.multiprocessing.start_processes(run_rank, nprocs=2, start_method='fork')"
    )
    run_command(
        sys.executable, "-c", code, cwd=tmp_path, OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES=""
    )

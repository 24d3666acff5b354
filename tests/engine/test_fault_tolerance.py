"""Fault tolerance: runs that are interrupted, run out of disk space or reuse a work directory."""

import errno
import os
import random
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.fileio import LocalBackend
from mmengine.hooks import Hook
from mmengine.optim import AmpOptimWrapper, OptimWrapper
from mmengine.registry import HOOKS, OPTIM_WRAPPERS
from mmengine.runner import Runner

from mmwin.compat import unpickling
from mmwin.engine import launch
from mmwin.engine.hooks.checkpoint_hook import find_last_checkpoint, list_checkpoints
from mmwin.errors import MmwinError
from tests.utils.linear_runs import LinearDataset, assert_same_state, build_linear_config

parametrize_loops = pytest.mark.parametrize("by_epoch", [True, False], ids=["epochs", "iterations"])


class InjectedError(Exception):
    pass


@HOOKS.register_module(force=True)
class FaultInjectionHook(Hook):
    """Injects a fault of `fault_type` during `iteration`, counted from 1."""

    def __init__(self, fault_type, iteration):
        self.fault_type, self.iteration = fault_type, iteration

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        if runner.iter + 1 != self.iteration:
            return
        if self.fault_type == "crash":
            raise InjectedError
        if self.fault_type == "sigterm":
            os.kill(os.getpid(), signal.SIGTERM)
        if self.fault_type == "loss":
            data_batch["targets"][0] = torch.tensor(torch.nan)
        if self.fault_type == "gradient":
            next(runner.model.parameters()).register_hook(lambda grad: grad * torch.nan)


def train(work_dir, by_epoch=True, fault=None, iteration=None, **overrides):
    cfg = build_linear_config(work_dir, by_epoch, **overrides)
    if fault:
        cfg.custom_hooks.append(
            dict(type="FaultInjectionHook", fault_type=fault, iteration=iteration)
        )
    return launch.train(cfg)


def list_checkpoint_names(work_dir):
    return sorted(path.name for path in list_checkpoints(work_dir))


@pytest.fixture(scope="module")
def uninterrupted_runs(tmp_path_factory):
    work_dirs = {by_epoch: tmp_path_factory.mktemp("uninterrupted") for by_epoch in (True, False)}
    for by_epoch, work_dir in work_dirs.items():
        train(work_dir, by_epoch)
    return work_dirs


@parametrize_loops
def test_loops_match_mmengine(tmp_path, by_epoch, monkeypatch):
    monkeypatch.setattr(torch.nn.Dropout, "forward", lambda self, x: x)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # MMEngine's pause between epochs
    unfused = {"optim_wrapper.optimizer.foreach": False}  # The fused kernel rounds differently.
    cfg = build_linear_config(tmp_path / "upstream", by_epoch, **unfused)
    del cfg.default_hooks.curves
    upstream = Runner.from_cfg(cfg)
    upstream.train()
    actual = train(tmp_path / "actual", by_epoch, **unfused)
    torch.testing.assert_close(
        actual.model.state_dict(), upstream.model.state_dict(), rtol=0, atol=0
    )
    assert actual.optim_wrapper.get_lr() == upstream.optim_wrapper.get_lr()
    assert list_checkpoint_names(tmp_path / "actual") == list_checkpoint_names(
        tmp_path / "upstream"
    )


@parametrize_loops
def test_resume_after_crash_matches_uninterrupted_run(tmp_path, by_epoch, uninterrupted_runs):
    with pytest.raises(InjectedError):
        # The checkpoint is in the middle of an accumulation window.
        train(tmp_path, by_epoch, "crash", iteration=8)
    train(tmp_path, by_epoch, resume=True, **{"randomness.seed": None})
    assert_same_state(tmp_path, uninterrupted_runs[by_epoch])


@parametrize_loops
def test_sigterm_saves_last_iteration(tmp_path, by_epoch, uninterrupted_runs):
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        train(tmp_path, by_epoch, "sigterm", iteration=7)
    assert signal.getsignal(signal.SIGTERM) == handler
    assert unpickling.load(find_last_checkpoint(tmp_path))["meta"]["iter"] == 7
    train(tmp_path, by_epoch, resume=True)
    assert_same_state(tmp_path, uninterrupted_runs[by_epoch])
    assert list_checkpoint_names(tmp_path) == list_checkpoint_names(uninterrupted_runs[by_epoch])


def test_resume_loads_no_past_batch(tmp_path, uninterrupted_runs):
    checkpoint = unpickling.load(find_last_checkpoint(uninterrupted_runs[False]))
    checkpoint["meta"]["iter"] = 100_000
    del checkpoint["meta"]["schedule"]
    torch.save(checkpoint, tmp_path / "iter_100000.pth")
    LinearDataset.load_count = 0
    infinite_sampler = {
        "train_dataloader.sampler.type": "InfiniteSampler",
        "train_cfg.max_iters": 100_002,
    }
    no_validation = dict(val_cfg=None, val_dataloader=None, val_evaluator=None)
    assert train(tmp_path, False, resume=True, **infinite_sampler, **no_validation).iter == 100_002
    assert LinearDataset.load_count == 4


def test_resume_follows_longer_schedule(tmp_path, uninterrupted_runs):
    def get_cosine_overrides(epoch_count):
        schedule = [dict(type="CosineAnnealingLR", T_max=epoch_count, eta_min=1e-3)]
        return {"train_cfg.max_epochs": epoch_count, "param_scheduler": schedule}

    train(tmp_path / "extended", **get_cosine_overrides(2))
    runs = [
        train(tmp_path / "extended", resume=True, **get_cosine_overrides(4)),
        train(tmp_path, **get_cosine_overrides(4)),
    ]
    learning_rates = [runner.message_hub.get_scalar("train/lr").data[0][10:] for runner in runs]
    assert list(learning_rates[0]) == pytest.approx(list(learning_rates[1]))


@pytest.mark.parametrize(("fault", "iteration"), [("loss", 8), ("gradient", 10)])
def test_divergence_keeps_last_finite_checkpoint(tmp_path, fault, iteration):
    with pytest.raises(MmwinError, match=f"not finite at iteration {iteration}"):
        train(tmp_path, True, fault, iteration, **{"default_hooks.checkpoint.max_keep_ckpts": 1})
    assert list_checkpoint_names(tmp_path) == ["epoch_1.pth"]
    weights = unpickling.load(find_last_checkpoint(tmp_path))["state_dict"]
    assert all(tensor.isfinite().all() for tensor in weights.values())


@pytest.mark.parametrize("failing", ["epoch_2", "best_linear_error_epoch_2"])
def test_checkpoint_hook_keeps_checkpoints_when_disk_is_full(
    tmp_path, monkeypatch, failing, uninterrupted_runs
):
    def put(self, data, path):
        is_disk_full = Path(path).stem == failing
        Path(path).write_bytes(data[:100] if is_disk_full else data)
        if is_disk_full:
            raise OSError(errno.ENOSPC, "No space left on device")

    overrides = dict(max_keep_ckpts=1, save_best="linear/error", rule="less")
    overrides = {f"default_hooks.checkpoint.{name}": value for name, value in overrides.items()}
    with monkeypatch.context() as patch, pytest.raises(MmwinError, match="No space left"):
        patch.setattr(LocalBackend, "put", put)
        train(tmp_path, **overrides)
    last = "epoch_1.pth" if failing == "epoch_2" else "epoch_2.pth"
    assert list_checkpoint_names(tmp_path) == ["best_linear_error_epoch_1.pth", last]
    train(tmp_path, resume=True, **overrides)
    assert_same_state(tmp_path, uninterrupted_runs[True])
    assert len(list_checkpoint_names(tmp_path)) == 2


def test_train_requires_overwrite_to_replace_previous_run(tmp_path, uninterrupted_runs):
    work_dir = shutil.copytree(uninterrupted_runs[True], tmp_path / "run")
    before = {path: path.read_bytes() for path in work_dir.glob("[!.]*.*")}
    other_checkpoint = find_last_checkpoint(uninterrupted_runs[False])
    for overrides in (dict(), dict(resume=True, load_from=other_checkpoint)):
        with pytest.raises(MmwinError, match=r"--resume.*--work-dir.*--overwrite"):
            train(work_dir, **overrides)
    assert {path: path.read_bytes() for path in work_dir.glob("[!.]*.*")} == before
    launch.train(build_linear_config(work_dir, **{"train_cfg.max_epochs": 1}), overwrite=True)
    assert list_checkpoint_names(work_dir) == ["epoch_1.pth"]


def test_find_last_checkpoint_handles_moved_directory_and_empty_pointer(
    tmp_path, uninterrupted_runs
):
    work_dir = shutil.copytree(uninterrupted_runs[False], tmp_path / "moved")
    assert find_last_checkpoint(work_dir) == str(work_dir / "iter_20.pth")
    (work_dir / "last_checkpoint").write_text("")
    assert find_last_checkpoint(work_dir) == str(work_dir / "iter_20.pth")


def test_resume_from_copy_keeps_original_checkpoints(tmp_path):
    overrides = dict(save_best="linear/error", rule="less", max_keep_ckpts=1)
    overrides = {f"default_hooks.checkpoint.{name}": value for name, value in overrides.items()}
    with pytest.raises(InjectedError):
        train(tmp_path / "original", True, "crash", iteration=7, **overrides)
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    train(tmp_path / "copy", resume=True, **overrides)
    train(
        tmp_path / "other",
        resume=True,
        load_from=str(tmp_path / "original/epoch_1.pth"),
        **overrides,
    )
    assert list_checkpoint_names(tmp_path / "original") == [
        "best_linear_error_epoch_1.pth",
        "epoch_1.pth",
    ]
    assert list_checkpoint_names(tmp_path / "copy") == list_checkpoint_names(tmp_path / "other")
    assert "best_linear_error_epoch_1.pth" not in list_checkpoint_names(tmp_path / "copy")


def test_overwrite_keeps_initial_weights_and_deletes_previous_run(tmp_path, uninterrupted_runs):
    work_dir = shutil.copytree(uninterrupted_runs[True], tmp_path / "run")
    source = work_dir / "epoch_4.pth"
    weights = source.read_bytes()
    cfg = build_linear_config(work_dir, load_from=str(source))
    cfg.custom_hooks.append(dict(type="FaultInjectionHook", fault_type="crash", iteration=2))
    with pytest.raises(InjectedError):
        launch.train(cfg, overwrite=True)
    assert find_last_checkpoint(work_dir) is None
    runner = train(work_dir, load_from=str(source))  # with the same flags, as --resume would
    assert Path(runner.cfg.load_from).read_bytes() == weights != source.read_bytes()


@pytest.mark.parametrize("batch_size", [3, 12])
@parametrize_loops
def test_resume_with_different_batch_size_keeps_progress_and_learning_rate(
    tmp_path, by_epoch, batch_size
):
    def get_overrides(size):
        iteration_count = 4 * 48 // size
        return {
            "train_dataloader.batch_size": size,
            "train_dataloader.dataset.size": 48,
            "param_scheduler": [
                dict(type="CosineAnnealingLR", by_epoch=False, end=iteration_count)
            ],
            **({} if by_epoch else {"train_cfg.max_iters": iteration_count}),
        }

    with pytest.raises(SystemExit):
        train(
            tmp_path / "run", by_epoch, "sigterm", iteration=12, **get_overrides(6)
        )  # 3/8 of the run
    runner = train(tmp_path / "run", by_epoch, resume=True, **get_overrides(batch_size))
    learning_rates, iteration_count = (
        runner.message_hub.get_scalar("train/lr").data[0][12:],
        4 * 48 // batch_size,
    )
    fractions = np.arange(iteration_count * 3 // 8, iteration_count) / iteration_count
    np.testing.assert_allclose(learning_rates, 0.05 * np.cos(fractions * np.pi / 2) ** 2, atol=1e-9)


class ScaledWrapper(AmpOptimWrapper):
    """Loss scaling as in float16, on the CPU."""

    def __init__(self, **options):
        OptimWrapper.__init__(self, **options)
        self.loss_scaler, self._scale_update_param = torch.amp.GradScaler("cpu"), None

    optim_context = OptimWrapper.optim_context


@pytest.mark.skipif(not hasattr(torch.amp, "GradScaler"), reason="needs a loss scaler for the CPU")
def test_loss_scaler_skips_overflow_and_persists_across_schedules(tmp_path):
    OPTIM_WRAPPERS.register_module(module=ScaledWrapper, force=True)
    scaled = {"optim_wrapper.type": "ScaledWrapper"}
    initial_scale = train(
        tmp_path, True, "loss", iteration=8, **scaled
    ).optim_wrapper.loss_scaler.get_scale()
    resumed = train(tmp_path, resume=True, **scaled, **{"train_cfg.max_epochs": 5})
    assert initial_scale == resumed.optim_wrapper.loss_scaler.get_scale() == 2**15  # halved once


def test_resume_rejects_other_model_and_missing_optimizer_state(tmp_path, uninterrupted_runs):
    checkpoint_path = find_last_checkpoint(uninterrupted_runs[True])
    with pytest.raises(MmwinError, match=r"another model: its layers\.0\.weight"):
        train(tmp_path / "run", resume=True, load_from=checkpoint_path, **{"model.width": 4})
    torch.save(
        {"state_dict": unpickling.load(checkpoint_path)["state_dict"]}, tmp_path / "weights.pth"
    )
    with pytest.raises(MmwinError, match="no optimizer state"):
        train(tmp_path / "run", resume=True, load_from=str(tmp_path / "weights.pth"))


def test_resume_does_not_execute_embedded_config(tmp_path, uninterrupted_runs):
    checkpoint = unpickling.load(uninterrupted_runs[True] / "epoch_3.pth")
    checkpoint["meta"]["config"] = f"mark = open({str(tmp_path / 'ran')!r}, 'w').close()"
    torch.save(checkpoint, tmp_path / "epoch_3.pth")
    assert train(tmp_path, resume=True).epoch == 4
    assert not (tmp_path / "ran").exists()


@HOOKS.register_module(force=True)
class RandomSampleHook(Hook):
    """Records a sample from each random generator in every iteration."""

    def before_train(self, runner):
        runner.random_samples = []

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        runner.random_samples += [
            random.random(),
            np.random.rand(),
            torch.rand(1, dtype=float).item(),
        ]


@parametrize_loops
def test_loops_seed_each_iteration_and_run_differently(tmp_path, by_epoch):
    hooks = [dict(type="RandomSampleHook")]
    runs = [
        train(tmp_path / str(seed), by_epoch, custom_hooks=hooks, randomness=dict(seed=seed))
        for seed in (1, 2)
    ]
    for generator in range(3):
        assert len({sample for run in runs for sample in run.random_samples[generator::3]}) == 40

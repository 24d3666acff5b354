"""Training in real processes: distributed, killed, and started by the upstream tools."""

import os
import random
import shutil
import signal
import socket
import sys
import time
import traceback
from pathlib import Path

import pytest
import torch

from mmwin.compat import unpickling
from mmwin.compat.config_bases import get_config_directory
from mmwin.engine import launch
from mmwin.engine.hooks.checkpoint_hook import find_last_checkpoint
from tests.utils.linear_runs import assert_same_state, build_linear_config
from tests.utils.small_runs import (
    BACKBONE_CONFIG,
    SEGMENTOR_CONFIG,
    write_ade20k_dataset,
    write_coco_dataset,
)
from tests.utils.subprocesses import ROOT, run_command

slow = pytest.mark.slow


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return str(listener.getsockname()[1])


@slow
def test_distributed_training_synchronizes_weights_and_evaluates(tmp_path):
    pytest.importorskip("mmseg")
    write_ade20k_dataset(tmp_path / "data")
    (tmp_path / "each_rank.py").write_text(
        "import torch, mmengine.hooks\n"
        "@mmengine.HOOKS.register_module()\n"
        "class SaveEachRank(mmengine.hooks.Hook):\n"
        "    def before_train(self, runner, when='before'):\n"
        "        weights = dict(runner.model.module.named_parameters())\n"
        "        torch.save(weights, f'{when}{runner.rank}.pth')\n"
        "    def after_train(self, runner):\n"
        "        self.before_train(runner, 'after')\n"
    )
    (tmp_path / "two.py").write_text(
        SEGMENTOR_CONFIG
        + "model['backbone'].update(frozen_stages=2, with_cp=True, out_indices=(1, 2, 3))\n"
        "model['decode_head'].update(in_channels=[16, 32, 64], in_index=[0, 1, 2])\n"
        "model['auxiliary_head'].update(in_index=1)\n"
        "train_cfg, param_scheduler = dict(max_iters=4), None\n"
        "randomness = dict(seed=0, diff_rank_seed=True)\n"
        "custom_imports = dict(imports=['each_rank'])\n"
        "custom_hooks = [dict(type='SaveEachRank')]\n"
    )
    environment = dict(PYTHONPATH=str(tmp_path), CUDA_VISIBLE_DEVICES="")
    train_command = ROOT / "tools/dist_train.sh", "two.py", "2"
    log = run_command(*train_command, cwd=tmp_path, PORT=find_free_port(), **environment)
    assert "Blocks run fused (banded)" in log
    assert log.count("Batch: 16 (2 per process, processes: 2, accumulated: 4)") == 1
    before, first, second = (
        unpickling.load(tmp_path / f"{name}.pth") for name in ("before0", "after0", "after1")
    )
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    for stage, frozen in enumerate([True, True, False, False]):
        name = f"backbone.stages.{stage}.blocks.0.attn.qkv.weight"
        assert torch.equal(before[name], first[name]) == frozen

    test_command = ROOT / "tools/dist_test.sh", "two.py", "work_dirs/two/iter_4.pth", "2"
    assert "mIoU" in run_command(*test_command, cwd=tmp_path, PORT=find_free_port(), **environment)


UPSTREAM_CONFIGS = {
    "mmdet": f"""
_base_ = "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py"
model = dict(
    backbone={BACKBONE_CONFIG},
    neck=dict(in_channels=[8, 16, 32, 64]),
    test_cfg=dict(score_thr=0.0),
)
train, test = _base_.train_pipeline, _base_.test_pipeline
train[2].scale = test[1].scale = (64, 64)
train_cfg = dict(max_epochs=1)
""",
    "mmseg": f"""
_base_ = "mmseg::upernet/upernet_r50_4xb4-80k_ade20k-512x512.py"
model = dict(
    pretrained=None,
    data_preprocessor=dict(size=(64, 64)),
    backbone={BACKBONE_CONFIG},
    decode_head=dict(in_channels=[8, 16, 32, 64], channels=8),
    auxiliary_head=dict(in_channels=32),
)
train, test = _base_.train_pipeline, _base_.test_pipeline
train[2].scale = train[3].crop_size = test[1].scale = (64, 64)
train_cfg = dict(max_iters=2)
""",
}


@slow
@pytest.mark.parametrize(("library", "metric"), [("mmdet", "mAP"), ("mmseg", "mIoU")])
def test_upstream_tool_trains_cswin_from_upstream_config(tmp_path, library, metric):
    pytest.importorskip(library)
    (write_coco_dataset if library == "mmdet" else write_ade20k_dataset)(tmp_path / "data")
    base = (
        get_config_directory(library).as_posix() + "/"
    )  # Before mmwin is imported, `::` may not resolve.
    (tmp_path / "upstream.py").write_text(
        UPSTREAM_CONFIGS[library].replace(f"{library}::", base)
        + 'custom_imports = dict(imports=["mmwin"])\n'
        "train_dataloader = dict(dataset=dict(pipeline=train))\n"
        "val_dataloader = dict(dataset=dict(pipeline=test))\n"
    )
    tool = get_config_directory(library).parent / "tools" / "train.py"
    output = run_command(sys.executable, tool, "upstream.py", cwd=tmp_path)
    assert metric in output.rpartition("Saving checkpoint")[2]
    weights = unpickling.load(find_last_checkpoint(tmp_path / "work_dirs/upstream"))["state_dict"]
    assert "backbone.stages.0.blocks.0.attn.lepe.0.weight" in weights


def fork_training(work_dir, by_epoch, **overrides):
    """Fork a training run in a new process group, which avoids the import time."""
    if pid := os.fork():
        return pid
    status = 1
    try:
        os.setpgid(0, 0)
        torch.set_num_threads(1)
        launch.train(build_linear_config(work_dir, by_epoch, resume=True, **overrides))
        status = 0
    except SystemExit as error:
        status = error.code
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def wait_for_exit(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def run_with_repeated_kills(work_dir, by_epoch):
    work_dir = Path(work_dir)
    overrides = {"train_cfg.max_epochs": 150} if by_epoch else {"train_cfg.max_iters": 750}
    overrides |= {"default_hooks.checkpoint.max_keep_ckpts": 1}
    launch.train(build_linear_config(work_dir / "uninterrupted", by_epoch, **overrides))
    rng = random.Random(0)
    for _ in range(20):
        saved_paths = set(work_dir.glob("killed/*.pth"))
        pid = fork_training(work_dir / "killed", by_epoch, **overrides)
        try:
            wait_until(
                lambda saved_paths=saved_paths: set(work_dir.glob("killed/*.pth")) - saved_paths
            )
            time.sleep(rng.uniform(0, 0.05))
        finally:
            os.kill(pid, signal.SIGKILL)
        assert wait_for_exit(pid) == -signal.SIGKILL
    assert wait_for_exit(fork_training(work_dir / "killed", by_epoch, **overrides)) == 0
    assert_same_state(work_dir / "killed", work_dir / "uninterrupted")
    assert not list(work_dir.glob("killed/.mmwin-records/partial-*"))


def terminate_process_group(work_dir):
    settings = {
        "train_cfg": dict(max_iters=10**6, val_interval=10**6),
        "train_dataloader.num_workers": 2,
        "default_hooks.checkpoint.interval": 10**6,
        "default_hooks.logger": dict(type="LoggerHook", interval=1),
    }
    pid = fork_training(work_dir, False, **settings)
    try:
        wait_until(lambda: any(Path(work_dir).glob("*/vis_data/scalars.json")))
    finally:
        os.killpg(pid, signal.SIGTERM)
    assert wait_for_exit(pid) == 128 + signal.SIGTERM
    assert unpickling.load(Path(work_dir, "latest.pth"))["meta"]["iter"] > 0


def run_in_new_process(call, work_dir):
    """Run `call` in a new interpreter, since forking is safe only before threads have started."""
    code = f"import mmwin; from tests.engine.test_processes import *; {call}"
    run_command(
        sys.executable, "-c", code, cwd=work_dir, OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES=""
    )


@slow
@pytest.mark.parametrize("by_epoch", [True, False], ids=["epochs", "iterations"])
def test_resume_after_repeated_sigkill_matches_uninterrupted_run(tmp_path, by_epoch):
    run_in_new_process(f"run_with_repeated_kills('.', {by_epoch})", tmp_path)


@slow
def test_sigterm_saves_checkpoint_when_workers_are_terminated(tmp_path):
    run_in_new_process("terminate_process_group('.')", tmp_path)


@pytest.mark.parametrize(
    ("subcommand", "expected_arguments"),
    [("train", "a.py|--work-dir|my run"), ("test", "a.py|my run")],
)
def test_slurm_scripts_preserve_quoted_arguments(tmp_path, subcommand, expected_arguments):
    srun = tmp_path / "srun"
    srun.write_text("#!/bin/sh\nprintf '%s|' \"$@\"\n")
    srun.chmod(0o755)
    script = ROOT / f"tools/slurm_{subcommand}.sh"
    command = shutil.which("bash"), script, "gpu", "job", "a.py", "my run", "--data", "my data"
    line = run_command(*command, cwd=tmp_path, PATH=f"{tmp_path}:{os.environ['PATH']}", GPUS="2")
    assert line.startswith("--partition|gpu|--job-name|job|--ntasks|2|--ntasks-per-node|2|")
    assert line.endswith(
        f"tools/{subcommand}.py|{expected_arguments}|--launcher|slurm|--data|my data|"
    )

"""Training and testing in directories that hold a user's files."""

import errno
import json
import os
import pickle
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine import Config
from mmengine.evaluator import DumpResults
from PIL import Image

from mmwin.engine import launch
from mmwin.engine.evaluation_outputs import configure_evaluation_outputs
from mmwin.engine.hooks.checkpoint_hook import find_last_checkpoint
from mmwin.engine.metric_outputs import guard_metric_outputs
from mmwin.engine.work_directory import SOFT_LOCK_PATH, lock_work_directory
from mmwin.errors import MmwinError
from mmwin.utils.output_ownership import RECORD_DIRECTORY
from tests.utils.linear_runs import build_linear_config

CHECKPOINT_OPTIONS = dict(max_keep_ckpts=1, save_best="linear/error", rule="less")


def train_linear_model(work_dir, epoch_count, overwrite=False, **overrides):
    cfg = build_linear_config(work_dir, **{"train_cfg.max_epochs": epoch_count}, **overrides)
    cfg.default_hooks.checkpoint.update(CHECKPOINT_OPTIONS)
    return launch.train(cfg, overwrite=overwrite)


def read_files(directory, pattern="*"):
    return {path.name: path.read_bytes() for path in directory.glob(pattern) if path.is_file()}


def test_overwrite_deletes_only_recorded_checkpoints(tmp_path):
    train_linear_model(tmp_path, 2)
    copies = {"best_model_v1.pth", "epoch_2_backup.pth", "epoch_9.pth", "latest.pth"}
    for name in copies:
        shutil.copy(tmp_path / "epoch_2.pth", tmp_path / name)
    train_linear_model(tmp_path, 1, overwrite=True)
    expected = copies | {"epoch_1.pth", "best_linear_error_epoch_1.pth"}
    assert read_files(tmp_path, "*.pth").keys() == expected


def test_train_resumes_unrecorded_run_without_deleting_it(tmp_path):
    train_linear_model(tmp_path, 1)
    shutil.rmtree(tmp_path / RECORD_DIRECTORY)
    before = read_files(tmp_path, "*.pth")
    with pytest.raises(MmwinError, match=r"would replace .*epoch_1\.pth"):
        train_linear_model(tmp_path, 3, overwrite=True)
    train_linear_model(tmp_path, 3, resume=True)
    assert before.items() <= read_files(tmp_path, "*.pth").items()
    assert not (tmp_path / "epoch_2.pth").exists()
    assert (tmp_path / "last_checkpoint").read_text() == str(tmp_path / "epoch_3.pth")


def test_train_keeps_user_files_with_the_names_of_its_outputs(tmp_path):
    work_dir = tmp_path / "project"
    work_dir.mkdir()
    for name in ("linear.py", "curves.png", ".lock", "notes.txt"):
        (work_dir / name).write_text("user")
    (work_dir / "last_checkpoint").symlink_to("notes.txt")
    before = read_files(work_dir)
    for overwrite in (False, True):
        values = build_linear_config(work_dir, **{"train_cfg.max_epochs": 1}).to_dict()
        del values["default_hooks"]["curves"]
        (tmp_path / "linear.py").touch()
        launch.train(Config(values, filename=str(tmp_path / "linear.py")), overwrite=overwrite)

    after = read_files(work_dir)
    assert before.items() <= after.items()
    expected = {"linear-2.py", "curves-2.png", "last_checkpoint-2", "epoch_1.pth"}
    assert after.keys() - before.keys() == expected
    assert find_last_checkpoint(work_dir) == str(work_dir / "epoch_1.pth")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK])
def test_lock_work_directory_falls_back_to_soft_lock(tmp_path, monkeypatch, error_number):
    def fail_flock(descriptor, operation):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr("fcntl.flock", fail_flock)
    reader, writer = os.pipe()
    if not (holder := os.fork()):
        try:
            with lock_work_directory(Config(), tmp_path):
                os.write(writer, b"1")
                signal.pause()
        finally:
            os._exit(0)
    os.close(writer)
    try:
        assert os.read(reader, 1) == b"1"
        with (
            pytest.raises(MmwinError, match="Another run"),
            lock_work_directory(Config(), tmp_path),
        ):
            pass
    finally:
        os.close(reader)
        os.kill(holder, signal.SIGKILL)
        os.waitpid(holder, 0)
    assert (tmp_path / SOFT_LOCK_PATH).exists()
    with (
        lock_work_directory(Config(), tmp_path),
        lock_work_directory(Config(), tmp_path),
    ):  # as `mmwin train` nests them
        assert (tmp_path / SOFT_LOCK_PATH).read_text().split()[0] == str(os.getpid())
    assert not (tmp_path / SOFT_LOCK_PATH).exists()


@pytest.mark.parametrize("flags", [dict(show_dir="link"), dict(out="link"), dict(out="link/a.pkl")])
def test_configure_evaluation_outputs_rejects_user_files(tmp_path, flags):
    (tmp_path / "masks").mkdir()
    (tmp_path / "masks/a.pkl").write_text("user")
    (tmp_path / "link").symlink_to("masks")
    cfg = Config(dict(default_scope="mmseg", test_evaluator=[]))
    with pytest.raises(MmwinError, match="no record of writing"):
        configure_evaluation_outputs(
            cfg, **{flag: str(tmp_path / name) for flag, name in flags.items()}
        )


def test_guard_metric_outputs_lets_a_dump_replace_only_itself(tmp_path):
    path = tmp_path / "results.pkl"
    for results in ([1], [2]):
        guard_metric_outputs(metric := DumpResults(str(path)))
        metric.compute_metrics(results)
        assert pickle.loads(path.read_bytes()) == results
    path.write_text("user")
    with pytest.raises(MmwinError, match=r"results\.pkl exists"):
        metric.compute_metrics([3])
    assert path.read_text() == "user"


def test_guard_metric_outputs_records_label_images(tmp_path):
    from mmseg.evaluation import IoUMetric

    for label in (1, 2):
        metric = IoUMetric(format_only=True, output_dir=str(tmp_path / "labels"))
        metric.dataset_meta = dict(classes="abc")
        guard_metric_outputs(metric)
        prediction = dict(data=torch.full((1, 2, 2), label))
        metric.process({}, [dict(pred_sem_seg=prediction, img_path="a.jpg")])
        assert np.array(Image.open(tmp_path / "labels/a.png")).tolist() == [[label] * 2] * 2
    (tmp_path / "a.png").write_text("user")
    with pytest.raises(MmwinError, match="output_dir is"):
        guard_metric_outputs(IoUMetric(output_dir=str(tmp_path)))


def test_guard_metric_outputs_records_files_of_an_outfile_prefix(tmp_path):
    from mmdet.evaluation import CocoMetric

    def write_results(score):
        metric = CocoMetric(outfile_prefix=str(tmp_path / "test"))
        metric.dataset_meta, metric.format_only = dict(classes=["cat"]), True
        guard_metric_outputs(metric)
        boxes = dict(bboxes=np.float32([[0, 0, 4, 4]]), scores=[score], labels=[0], img_id=1)
        metric.compute_metrics([(dict(width=8, height=8, img_id=1, anns=[]), boxes)])

    path = Path(tmp_path, "test.bbox.json")
    for score in (0.25, 0.5):
        write_results(score)
        assert json.loads(path.read_text())[0]["score"] == score
    path.write_text("user")
    with pytest.raises(MmwinError, match="Change outfile_prefix"):
        write_results(1.0)
    assert path.read_text() == "user"

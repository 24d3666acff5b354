"""The lock that admits one training run to a work directory."""

import os
import signal
import time

import pytest

from mmwin.engine import launch
from mmwin.engine.work_directory import lock_work_directory, require_no_previous_run
from mmwin.errors import MmwinError
from tests.utils.linear_runs import build_linear_config


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_lock_rejects_second_run_and_is_released_after_kill(tmp_path):
    cfg = build_linear_config(tmp_path)
    read_descriptor, write_descriptor = os.pipe()
    if not (holder_pid := os.fork()):
        try:
            with lock_work_directory(cfg, tmp_path):
                if not os.fork():  # a dataloader worker, which outlives a killed run
                    os.write(write_descriptor, str(os.getpid()).encode())
                time.sleep(120)
        finally:
            os._exit(0)
    os.close(write_descriptor)
    worker_pid = int(os.read(read_descriptor, 32))
    try:
        try:
            with pytest.raises(MmwinError, match=r"Another run.*--work-dir"):
                launch.train(cfg, overwrite=True)
        finally:
            os.kill(holder_pid, signal.SIGKILL)
            os.waitpid(holder_pid, 0)
        assert launch.train(cfg).epoch == 4
    finally:
        os.kill(worker_pid, signal.SIGKILL)


@pytest.mark.parametrize("resume", [False, True])
def test_directory_with_only_best_checkpoint_suggests_load_from(tmp_path, resume):
    (tmp_path / "best_mIoU_iter_5.pth").touch()
    with pytest.raises(MmwinError, match=r"--load-from \S+best_mIoU_iter_5.pth") as error:
        require_no_previous_run(tmp_path, resume, None)
    assert "--resume" not in str(error.value)

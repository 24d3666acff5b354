"""The precision and batch size that `mmwin train` resolves on a mocked GPU."""

import pytest
import torch

pytest.importorskip("mmseg")
pytest.importorskip("mmdet")
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def mock_gpu(monkeypatch, tmp_path):
    for module in ("mmwin.engine.precision", "mmwin.config.batch_memory"):
        monkeypatch.setattr(f"{module}.get_device", lambda: "cuda")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (40 * 2**30, 40 * 2**30))
    monkeypatch.chdir(tmp_path)


def test_train_enlarges_sync_batch_norm_batch_and_keeps_image_count(resolve_config):
    cfg = resolve_config("upernet_swin_t_ade20k")
    assert (cfg.train_dataloader.batch_size, cfg.optim_wrapper.accumulative_counts) == (8, 2)
    assert 8 * cfg.train_cfg.max_iters == 16 * 160_000
    assert (cfg.optim_wrapper.type, cfg.optim_wrapper.optimizer.lr) == ("OptimWrapper", 6e-5)


@pytest.mark.parametrize(
    ("wrapper_type", "flags", "expected_type"),
    [
        (None, "", "mmwin.BFloat16OptimWrapper"),
        ("OptimWrapper", "", "OptimWrapper"),
        ("AmpOptimWrapper", "--no-amp", "OptimWrapper"),
    ],
)
def test_train_selects_precision_by_flag_then_file_then_recipe(
    resolve_config, tmp_path, wrapper_type, flags, expected_type
):
    setting = f"optim_wrapper = dict(type={wrapper_type!r})" if wrapper_type else ""
    (tmp_path / "user.py").write_text(f'_base_ = "mmwin::swin/mask_rcnn_swin_t_coco.py"\n{setting}')
    assert resolve_config(f"user.py {flags}").optim_wrapper.type == expected_type

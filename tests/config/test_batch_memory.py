"""The batch size of a model with SyncBN, on a mocked GPU."""

from types import SimpleNamespace

import pytest
import torch

from mmwin.config import batch_memory, load_config

GIB = 2**30
pytest.importorskip("mmseg")


@pytest.fixture(scope="module")
def upernet_config():
    return load_config("upernet_swin_t_ade20k")


@pytest.fixture
def mock_gpu(monkeypatch):
    """A function that mocks a GPU, for a model that needs 4 GiB and 2 GiB for each image."""

    def mock_gpu(free_gib):
        estimate = batch_memory.MemoryEstimate(4 * GIB, 2 * GIB)
        monkeypatch.setattr(batch_memory, "estimate_training_memory", lambda cfg: estimate)
        monkeypatch.setattr(batch_memory, "get_device", lambda: "cuda")
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free_gib * GIB, 80 * GIB))

    return mock_gpu


@pytest.mark.parametrize(
    ("free_gib", "target_size", "expected"),
    [(80, 16, 16), (40, 16, 8), (24, 16, 4), (4, 16, 2), (80, 4, 4), (80, 1, 1), (20, 5, 5)],
)
def test_select_process_batch_size_returns_largest_divisor_that_fits(
    upernet_config, mock_gpu, free_gib, target_size, expected
):
    mock_gpu(free_gib)
    assert batch_memory.select_process_batch_size(upernet_config, 2, target_size) == expected


def test_select_process_batch_size_uses_smallest_gpu_of_several(
    upernet_config, mock_gpu, monkeypatch
):
    mock_gpu(80)
    devices = [SimpleNamespace(total_memory=size * GIB) for size in (80, 16)]
    monkeypatch.setattr(batch_memory, "get_process_count", lambda launcher: 2)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", devices.__getitem__)
    assert batch_memory.select_process_batch_size(upernet_config, 2, 8) == 4


def test_select_process_batch_size_keeps_recipe_on_cpu(upernet_config, monkeypatch):
    monkeypatch.setattr(batch_memory, "get_device", lambda: "cpu")
    assert batch_memory.select_process_batch_size(upernet_config, 2, 16) == 2


def test_select_process_batch_size_keeps_recipe_without_sync_batch_norm(mock_gpu):
    mock_gpu(80)
    cfg = SimpleNamespace(model=dict(head=dict(norm_cfg=dict(type="GN"))))
    assert batch_memory.select_process_batch_size(cfg, 2, 16) == 2


@pytest.mark.slow
@pytest.mark.parametrize(("size", "published_gib"), [("t", 5.02), ("s", 6.17)])
def test_estimate_training_memory_bounds_published_peak(size, published_gib):
    """The peaks are those of MMSegmentation's configs/swin/README.md, at batch size 2."""
    estimate = batch_memory.estimate_training_memory(load_config(f"upernet_swin_{size}_ade20k"))
    total_gib = (estimate.fixed_bytes + 2 * estimate.bytes_per_image) / GIB
    assert published_gib < total_gib < 2 * published_gib

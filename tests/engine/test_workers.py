"""The number of dataloader workers, and how they return tensors."""

import pytest
import torch
from mmengine import Config
from torch.utils.data import DataLoader

from mmwin.engine import workers


@pytest.mark.parametrize(
    ("device", "recipe_count", "core_count", "process_count", "has_shared_memory", "expected"),
    [
        ("cpu", 2, 16, 1, True, 2),
        ("cpu", 4, 1, 1, True, 1),
        ("cuda", 2, 16, 1, True, 8),
        ("cuda:1", 2, 6, 1, True, 5),
        ("cuda", 2, 16, 4, True, 3),
        ("cuda", 12, 16, 1, True, 12),
        ("cuda", 2, 16, 1, False, 2),
        ("cuda", 0, 16, 1, True, 0),
    ],
)
def test_choose_worker_count_suits_machine(
    monkeypatch,
    tmp_path,
    device,
    recipe_count,
    core_count,
    process_count,
    has_shared_memory,
    expected,
):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", str(process_count))
    monkeypatch.setattr(workers, "count_usable_cores", lambda: core_count)
    monkeypatch.setattr(workers, "SHARED_MEMORY_PATH", tmp_path)
    monkeypatch.setattr(workers, "MIN_SHARED_MEMORY_BYTES", 0 if has_shared_memory else 2**70)
    cfg = Config(dict(env_cfg=dict(device=device), train_dataloader=dict(num_workers=recipe_count)))
    assert workers.choose_worker_count(cfg, "train") == expected


def test_inline_small_tensors_shares_only_large_ones():
    sample = dict(
        boxes=torch.rand(4, 3).t(),
        label=torch.tensor(7),
        empty=torch.zeros(0, 4),
        image=torch.rand(200, 200),
    )
    loader = DataLoader([sample], None, num_workers=1, multiprocessing_context="fork")
    workers.inline_small_tensors(loader)
    [received] = loader
    torch.testing.assert_close(received, sample, rtol=0, atol=0)
    assert [received[key].is_shared() for key in ("boxes", "label", "image")] == [
        False,
        False,
        True,
    ]

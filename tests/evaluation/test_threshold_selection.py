"""Training stores the best score threshold of each validation in its checkpoint."""

import pytest

from mmwin.checkpoints import read_checkpoint, read_checkpoint_metadata
from mmwin.cli import main
from tests.utils.small_runs import DETECTOR_CONFIG, write_coco_dataset

coco = pytest.importorskip("mmwin.evaluation.metrics.coco")


def test_threshold_hook_stores_each_checkpoints_threshold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(coco.CocoMetric, "find_best_threshold", lambda _, x=[0.6, 0.4]: x.pop())
    write_coco_dataset(tmp_path / "data")
    (tmp_path / "detector.py").write_text(DETECTOR_CONFIG)
    options = ["train_cfg.max_epochs=2", "default_hooks.checkpoint.save_best=auto"]
    main(
        [
            "train",
            "detector.py",
            "--work-dir",
            "run",
            "--pretrained",
            "none",
            "--cfg-options",
            *options,
        ]
    )

    [best] = tmp_path.glob("run/best_*.pth")
    assert (
        read_checkpoint_metadata(best).dataset_meta["score_thr"]
        == {"1": 0.4, "2": 0.6}[best.stem[-1]]
    )
    assert read_checkpoint_metadata("run/epoch_2.pth").dataset_meta["score_thr"] == 0.6
    assert "optimizer" in read_checkpoint("run/epoch_2.pth")

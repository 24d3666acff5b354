import json
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from mmwin import demo
from mmwin.cli import main
from mmwin.demo.shapes import generate_split

pytest.importorskip("mmdet")


def test_generate_split_annotations_cover_shapes(tmp_path):
    from pycocotools.coco import COCO

    generate_split(tmp_path, "train", 10, seed=0)
    coco = COCO(tmp_path / "train.json")
    assert {annotation["category_id"] for annotation in coco.anns.values()} == {1, 2, 3}
    for image_id, image in coco.imgs.items():
        drawn = np.array(Image.open(tmp_path / "train" / image["file_name"])).min(2) >= 100
        annotated = sum(map(coco.annToMask, coco.imgToAnns[image_id]))
        assert annotated.max() == 1
        assert (drawn & annotated).sum() / (drawn | annotated).sum() > 0.85


@pytest.fixture
def short_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "IMAGE_COUNTS", {"train": 1, "test": 8})


def test_demo_prints_metrics_and_keeps_previous_run(short_demo, monkeypatch, capsys):
    def evaluate(cfg):
        metrics.update(original_evaluate(cfg))
        assert set(demo.METRIC_NAMES) <= set(metrics)
        return metrics | dict(zip(demo.METRIC_NAMES, (0.1, 0.2, 0.3, 0.4), strict=True))

    metrics, original_evaluate = {}, demo.launch.evaluate
    monkeypatch.setattr(demo.launch, "evaluate", evaluate)  # The real metrics of this run are 0.
    previous = Path("work_dirs/demo/epoch_8.pth")
    previous.parent.mkdir(parents=True)
    previous.write_text("previous")
    main(["demo"])
    output = capsys.readouterr().out
    assert "box  AP 0.100   AP50 0.200\n  mask AP 0.300   AP50 0.400" in output
    assert previous.read_text() == "previous"
    assert Image.open("work_dirs/demo-2/predictions.png").size == (
        demo.THUMBNAIL_SIZE,
        demo.THUMBNAIL_SIZE,
    )

    main(shlex.split(output.rpartition("Next:")[2])[1:])
    results = json.loads(Path("predictions/predictions.json").read_text())
    assert [entry["name"] for entry in results["categories"]] == ["circle", "square", "triangle"]


def test_demo_fails_without_metrics(short_demo, monkeypatch, capsys):
    monkeypatch.setattr(demo.launch, "train", lambda cfg: SimpleNamespace(epoch=8))
    monkeypatch.setattr(demo.launch, "evaluate", lambda cfg: {})
    with pytest.raises(SystemExit, match="1"):
        main(["demo"])
    assert "no coco/bbox_mAP" in capsys.readouterr().err


@pytest.mark.slow
def test_demo_reaches_expected_map(tmp_path):
    metrics = demo.run_demo(tmp_path).metrics
    assert min(metrics["coco/bbox_mAP"], metrics["coco/segm_mAP"]) >= 0.8

"""Evaluating the authors' weights by config name, and the comparison with their metrics."""

import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import torch

from mmwin.cli import main
from mmwin.config import find_config, load_config
from mmwin.errors import MmwinError
from mmwin.zoo import load_zoo_entries, published
from tests.reference.cases import Case
from tests.utils.small_runs import write_square_image

CLASSIFIER = "cls_swin_t_in1k"


def parse_rows(lines):
    return [[cell.strip() for cell in line[1:-1].split("|")] for line in lines if line[:1] == "|"][
        2:
    ]


@pytest.fixture
def imagenet(tmp_path, monkeypatch):
    """Write ImageNet's layout with four images in each split, of the classes 7, 7, 8 and 9."""
    pytest.importorskip("mmpretrain")
    monkeypatch.chdir(tmp_path)
    Path("data/imagenet/meta").mkdir(parents=True)
    for split in ("train", "val"):
        for index in range(4):
            write_square_image(Path(f"data/imagenet/{split}/{index}.png"), (0, 0, 0), 50 * index)
        Path(f"data/imagenet/meta/{split}.txt").write_text("0.png 7\n1.png 7\n2.png 8\n3.png 9\n")


def test_every_published_metric_has_an_evaluator_key():
    results = [values for entry in load_zoo_entries().values() for values in entry.results.values()]
    names = {name.removesuffix(published.TTA_SUFFIX) for values in results for name in values}
    assert names == published.EVALUATOR_KEYS.keys()


def test_comparison_converts_coco_metrics_to_percent():
    metrics = {"coco/bbox_mAP": 0.437, "coco/bbox_mAP_50": 0.6, "coco/segm_mAP": 0.391}
    lines = published.format_published_comparison(load_config("mask_rcnn_swin_t_coco"), metrics)
    assert parse_rows(lines) == [
        ["box AP", "43.7", "43.70", "+0.00"],
        ["mask AP", "39.8", "39.10", "-0.70"],
    ]


def test_comparison_matches_tta_with_the_multiscale_result():
    cfg = load_config("upernet_cswin_t_ade20k")
    assert parse_rows(published.format_published_comparison(cfg, {"mIoU": 51}, tta=True)) == [
        ["mIoU", "49.3", "", ""],
        ["mIoU(ms+flip)", "50.7", "51.00", "+0.30"],
    ]


def test_comparison_ignores_validation_on_another_split_than_the_published():
    cfg = load_config("deblur_uformer_b_hide")
    lines = published.format_published_comparison(cfg, {"PSNR": 33}, split="val")
    assert parse_rows(lines)[0] == ["PSNR", "30.9", "", ""]


def test_comparison_on_other_data_needs_the_published_weights():
    cfg = load_config("mask_rcnn_swin_t_coco")
    cfg.test_dataloader.dataset.ann_file = "mine.json"
    assert published.format_published_comparison(cfg, {}) == []
    cfg.load_from = load_zoo_entries()["mask_rcnn_swin_t_coco"].weights
    assert "the data that you gave" in published.format_published_comparison(cfg, {})[-1]


def test_resolve_published_weights_rejects_configs_without_weights(tmp_path):
    own_config = tmp_path / f"{CLASSIFIER}.py"
    own_config.write_text(find_config(CLASSIFIER).read_text("utf-8"), "utf-8")
    for config in ("mask_rcnn_cswin_t_coco", own_config):
        with pytest.raises(MmwinError, match="no link to published weights"):
            published.resolve_published_weights(config, None)


@pytest.mark.slow
def test_test_command_downloads_and_scores_the_published_weights(imagenet, monkeypatch, capsys):
    state_dict = Case.load(
        Path(__file__).parents[1] / "reference/swin-t_cls_1x224x224.npz"
    ).state_dict
    state_dict["head.bias"][7:9] = torch.tensor([60.0, 30.0])  # the top two for any image
    state_dict["head.bias"][9] = -30.0
    torch.save({"model": state_dict}, "authors.pth")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("TORCH_HOME", str(Path("cache").resolve()))
    handler = partial(SimpleHTTPRequestHandler, directory=Path.cwd())
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/authors.pth"
        entries = {CLASSIFIER: replace(load_zoo_entries()[CLASSIFIER], weights=url)}
        monkeypatch.setattr(published, "load_zoo_entries", lambda: entries)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            main(["test", CLASSIFIER, "--cfg-options", "test_dataloader.num_workers=0"])
        finally:
            server.shutdown()
    assert parse_rows(capsys.readouterr().out.splitlines()) == [
        ["top-1", "81.2", "50.00", "-31.20"],
        ["top-5", "95.5", "75.00", "-20.50"],
    ]


@pytest.mark.slow
def test_train_command_ends_with_the_comparison(imagenet, capsys):
    overrides = [
        *("model.backbone.embed_dims=12", "model.backbone.depths=[1,1,1,1]"),
        *("model.head.in_channels=96", "train_dataloader.num_workers=0"),
        *("val_dataloader.num_workers=0", "default_hooks.curves=None"),
    ]
    main(["train", CLASSIFIER, "--epochs", "1", "--batch-size", "4", "--cfg-options", *overrides])
    output = capsys.readouterr().out
    [name, published_value, measured, _] = parse_rows(output.splitlines()[-5:])[0]
    assert (name, published_value) == ("top-1", "81.2")
    assert f"accuracy/top1: {measured}" in output

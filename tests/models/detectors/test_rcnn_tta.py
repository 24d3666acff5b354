"""Multi-scale and flip testing of the R-CNN family."""

import json
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch

from mmwin.config.utils import find_by_type
from mmwin.engine.tta import create_tta_pipeline, enable_tta
from mmwin.errors import InvalidArgumentError
from tests.utils.detection_runs import (
    RCNN_CONFIGS,
    assert_instances_match,
    create_test_config,
    run_test,
)

pytest.importorskip("mmdet")
mask_api = pytest.importorskip("pycocotools.mask")

FASTER_RCNN, MASK_RCNN, *CASCADES = RCNN_CONFIGS
NO_FLIP = dict(type="RandomFlip", prob=0.0)


@pytest.fixture(scope="module")
def cfg(tmp_path_factory):
    return create_test_config(MASK_RCNN, tmp_path_factory.mktemp("detector"))


def create_pipeline(cfg, *flips, scale_ratios=(1.0,)):
    pipeline = create_tta_pipeline(cfg.test_dataloader.dataset.pipeline, scale_ratios)
    pipeline[1]["transforms"][-2] = list(flips)
    return pipeline


@pytest.mark.parametrize(
    "name",
    [MASK_RCNN, *(pytest.param(name, marks=pytest.mark.slow) for name in (FASTER_RCNN, *CASCADES))],
)
def test_tta_with_one_view_equals_plain_test(name, tmp_path):
    cfg = create_test_config(name, tmp_path)
    expected_metrics, expected = run_test(cfg)
    assert all(len(instances["scores"]) for instances in expected)
    metrics, actual = run_test(cfg, tta=True, tta_pipeline=create_pipeline(cfg, NO_FLIP))
    assert metrics == expected_metrics
    assert_instances_match(actual, expected)


@pytest.mark.parametrize(
    ("direction", "axes"),
    [("horizontal", [1]), pytest.param("diagonal", [0, 1], marks=pytest.mark.slow)],
)
def test_tta_maps_flipped_view_back_to_image(cfg, direction, axes):
    flip = dict(type="RandomFlip", prob=1.0, direction=direction)
    _, actual = run_test(cfg, tta=True, tta_pipeline=create_pipeline(cfg, flip))
    flipped_loader = deepcopy(cfg.test_dataloader)
    flipped_loader.dataset.pipeline.insert(2, flip)
    _, flipped = run_test(cfg, test_dataloader=flipped_loader)
    for instances, flipped_instances in zip(actual, flipped, strict=True):
        expected_masks = np.flip(mask_api.decode(flipped_instances["masks"]), axes)
        assert expected_masks.any()
        assert (mask_api.decode(instances["masks"]) != expected_masks).mean() < 1e-4
        boxes = flipped_instances["bboxes"]
        for axis in axes:
            boxes[:, 1 - axis :: 2] = expected_masks.shape[axis] - boxes[:, 1 - axis :: 2].flip(1)
        torch.testing.assert_close(instances["bboxes"], boxes, atol=1e-3, rtol=0)


@pytest.mark.slow
def test_tta_is_independent_of_view_order(cfg):
    flip = dict(type="RandomFlip", prob=1.0)
    pipelines = [
        create_pipeline(cfg, NO_FLIP, flip, scale_ratios=(1.0, 1.5)),
        create_pipeline(cfg, flip, NO_FLIP, scale_ratios=(1.5, 1.0)),
    ]
    first, second = (run_test(cfg, tta=True, tta_pipeline=pipeline)[1] for pipeline in pipelines)
    for expected, actual in zip(first, second, strict=True):
        for key in ("bboxes", "scores", "labels"):
            torch.testing.assert_close(actual[key], expected[key], atol=1e-3, rtol=0)
        assert (
            mask_api.decode(actual["masks"]) != mask_api.decode(expected["masks"])
        ).mean() < 1e-4


@pytest.mark.slow
def test_tta_writes_submission_for_images_without_annotations(tmp_path):
    cfg = create_test_config(MASK_RCNN, tmp_path)
    ann_file = Path(cfg.test_dataloader.dataset.ann_file)
    image_info = json.loads(ann_file.read_text())
    del image_info["annotations"]
    ann_file.write_text(json.dumps(image_info))
    cfg.test_evaluator[0].update(format_only=True, outfile_prefix=str(tmp_path / "submission"))
    # mmdet's own TTA model is replaced, and its arguments apply.
    tta_model = dict(type="DetTTAModel", tta_cfg=dict(max_per_img=2))
    run_test(cfg, tta=True, tta_model=tta_model)
    results = json.loads((tmp_path / "submission.segm.json").read_text())
    assert [result["image_id"] for result in results] == [1, 1, 2, 2, 3, 3]
    assert results[0]["segmentation"]["size"] == [60, 90]
    assert len(json.loads((tmp_path / "submission.bbox.json").read_text())) == 6


@pytest.mark.slow
def test_tta_handles_images_without_detections(cfg):
    tta_model = dict(type="mmwin.RCNNTTAModel", tta_cfg=dict(score_thr=1.0))
    metrics, actual = run_test(cfg, tta=True, tta_model=tta_model)
    assert [instances["masks"] for instances in actual] == [[], [], []]
    assert metrics["coco/segm_mAP"] == 0


@pytest.mark.parametrize(
    ("ratios", "expected"), [(None, [(96, 64), (84, 56), (108, 72)]), (2, [(192, 128)])]
)
def test_enable_tta_scales_test_size(cfg, ratios, expected):
    cfg = deepcopy(cfg)
    cfg.tta_scale_ratios = ratios
    enable_tta(cfg)
    pipeline = cfg.test_dataloader.dataset.pipeline
    scales = [resize["scale"] for resize in find_by_type(pipeline, "Resize")]
    assert scales == expected
    assert [flip["prob"] for flip in find_by_type(pipeline, "RandomFlip")] == [0, 1]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("model", dict(type="SOLOv2"), "SOLOv2"),
        ("model", dict(test_cfg=dict(tile_size=64)), "tile_size"),
        ("tta_scale_ratios", [1, 0], "positive"),
    ],
)
def test_enable_tta_rejects_unsupported_settings(cfg, key, value, message):
    cfg = deepcopy(cfg)
    cfg[key] = value
    with pytest.raises(InvalidArgumentError, match=message):
        enable_tta(cfg)

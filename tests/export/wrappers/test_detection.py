"""An exported detector gives the detections of mmdet's own prediction code."""

import os
import sys

import numpy as np
import pytest
import torch

from mmwin.compat.config_bases import get_config_directory
from mmwin.errors import MmwinError
from mmwin.export import export_onnx
from mmwin.export.wrappers import detection_ops
from mmwin.predict import Predictor, load_model
from tests.utils.detectors import create_detector, create_image
from tests.utils.onnx_runtime import create_session, run_session

pytest.importorskip("mmdet.models")
RETINANET_CONFIG = get_config_directory("mmdet") / "swin/retinanet_swin-t-p4-w7_fpn_1x_coco.py"


def assert_export_equals_checkpoint(checkpoint, cfg, path):
    assert len(export_onnx(load_model(checkpoint, cfg), path).image_errors) == 2
    torch_predictor, onnx_predictor = (
        Predictor(checkpoint, cfg, tile=False),
        Predictor(path, tile=False),
    )
    for size in ((150, 211), (400, 90), (31, 300)):
        expected, actual = torch_predictor(create_image(*size)), onnx_predictor(create_image(*size))
        assert len(expected) > 1
        np.testing.assert_equal(actual.labels, expected.labels)
        np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-4)
        np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.02)
        for mask, expected_mask in zip(actual.masks or (), expected.masks or (), strict=True):
            assert np.count_nonzero(np.asarray(mask) != np.asarray(expected_mask)) <= 2


def test_mask_rcnn_export_uses_only_standard_operators(tmp_path):
    import onnx

    path = tmp_path / "model.onnx"
    assert_export_equals_checkpoint(*create_detector("mask_rcnn_swin_t_coco", tmp_path), path)
    onnx.checker.check_model(path)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    for local_detail in (b'.py"', b"pkg.torch", os.fsencode(tmp_path), os.fsencode(sys.prefix)):
        assert local_detail not in path.read_bytes()

    session, images = create_session(path), torch.randn(1, 3, 40, 70)
    assert [list(x.shape[1:]) for x in run_session(session, images)] == [[4], [], [], [28, 28]]
    assert len(run_session(session, images)[0]) == 20
    empty_outputs = run_session(session, images, score_thr=torch.ones(1))
    assert [list(x.shape) for x in empty_outputs] == [[0, 4], [0], [0], [0, 28, 28]]


@pytest.mark.slow
def test_retinanet_export_equals_checkpoint(tmp_path):
    assert_export_equals_checkpoint(
        *create_detector(RETINANET_CONFIG, tmp_path), tmp_path / "model.onnx"
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "faster_rcnn_swin_t_coco",
        "mask_rcnn_cswin_t_coco",
        "cascade_mask_rcnn_cswin_t_3x_coco",
        "atss_swin_t_3x_coco",
    ],
)
def test_detector_export_with_backbone_equals_checkpoint(tmp_path, exporter, name):
    assert_export_equals_checkpoint(
        *create_detector(name, tmp_path, keep_backbone=True), tmp_path / "model.onnx"
    )


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("test_cfg.rcnn.nms", dict(type="soft_nms", iou_threshold=0.5), "soft_nms"),
        ("roi_head.bbox_head.bbox_coder.add_ctr_clamp", True, "add_ctr_clamp"),
        ("roi_head.bbox_roi_extractor.type", "GenericRoIExtractor", "GenericRoIExtractor"),
        ("roi_head.type", "PISARoIHead", "PISARoIHead"),
    ],
)
def test_export_names_an_unsupported_detector_part(tmp_path, key, value, cause):
    checkpoint, cfg = create_detector(
        "faster_rcnn_swin_t_coco", tmp_path, **{f"model.{key}": value}
    )
    with pytest.raises(MmwinError, match=rf"{cause}.*`backbone`"):
        export_onnx(load_model(checkpoint, cfg), tmp_path / "model.onnx")


@pytest.mark.slow
def test_export_writes_nothing_if_detections_differ(tmp_path, monkeypatch):
    align = detection_ops.align_rois
    monkeypatch.setattr(
        detection_ops, "align_rois", lambda layer, x, rois: align(layer, x, rois * 1.05)
    )
    model = load_model(*create_detector("faster_rcnn_swin_t_coco", tmp_path))
    with pytest.raises(MmwinError, match=r"only \d+ of 20 detections"):
        export_onnx(model, tmp_path / "model.onnx")
    assert not list(tmp_path.glob("*.onnx"))

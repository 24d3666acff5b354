"""Quantization of a detector, exported with the exporter that this PyTorch uses by default."""

import math

import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou

from mmwin.errors import MmwinError
from mmwin.export import export_onnx, exporter
from mmwin.export.quantization import QuantizationResult
from mmwin.predict import Predictor, load_model
from tests.utils import state_dicts
from tests.utils.detectors import create_detector, create_image

pytest.importorskip("mmdet.models")


@pytest.fixture(scope="module")
def exported_graphs():
    return {}


@pytest.fixture
def model(tmp_path, monkeypatch, exported_graphs):
    """A detector, with images in `tmp_path`. Its weights are seeded, so it is exported once."""
    export_graph = exporter._export_graph

    def export_graph_once(*arguments):
        if not exported_graphs:
            exported_graphs["detector"] = export_graph(*arguments)
        return exported_graphs["detector"]

    monkeypatch.setattr(exporter, "_export_graph", export_graph_once)
    Image.fromarray(create_image(120, 160)).save(tmp_path / "a.png")
    Image.fromarray(create_image(160, 120)).save(tmp_path / "b.png")
    return load_model(*create_detector("faster_rcnn_swin_t_coco", tmp_path))


def test_int8_requires_two_images(tmp_path, model):
    with pytest.raises(MmwinError, match=r"`int8`.* two images"):
        export_onnx(model, tmp_path / "a.onnx", int8=tmp_path / "a.png")


def test_int8_file_is_smaller_and_predicts(tmp_path, monkeypatch, model):
    import onnx

    monkeypatch.setattr(QuantizationResult, "is_accepted", True)  # It depends on timing.
    model.dataset_meta["score_thr"] = 0.3
    path = tmp_path / "a.onnx"
    export = export_onnx(model, path, int8=tmp_path)

    assert path.stat().st_size / 1e6 == export.int8.megabytes[1] < 0.5 * export.int8.megabytes[0]
    actual = Predictor(path)(tmp_path / "b.png")  # a.png is the calibration image.
    checkpoint, cfg = create_detector("faster_rcnn_swin_t_coco", tmp_path)
    expected = Predictor(checkpoint, cfg, score_thr=0.3)(tmp_path / "b.png")
    overlaps = box_iou(torch.tensor(actual.boxes), torch.tensor(expected.boxes)).numpy()
    matches = (overlaps >= 0.75) & (actual.labels[:, None] == expected.labels)
    match_count = matches.any(0).sum() + matches.any(1).sum()
    assert export.int8.agreement == pytest.approx(match_count / (len(actual) + len(expected)))
    assert export.int8.agreement > 0.7
    assert len(Predictor(path, score_thr=0.05)(create_image(120, 160))) == 20
    assert len(Predictor(path, score_thr=1)(create_image(120, 160))) == 0
    proto = onnx.load(path)
    assert {entry.key for entry in proto.metadata_props} == set(export.metadata)
    assert {"QuantizeLinear", "MatMulInteger"} <= {node.op_type for node in proto.graph.node}


def test_int8_signed_weights_cannot_overflow(tmp_path, monkeypatch, model):
    import onnx

    monkeypatch.setattr(QuantizationResult, "is_accepted", True)
    monkeypatch.setattr("mmwin.export.quantization.MIN_AGREEMENT", 0)  # Keeps the signed weights.
    export_onnx(model, tmp_path / "a.onnx", int8=tmp_path)
    weights = map(onnx.numpy_helper.to_array, onnx.load(tmp_path / "a.onnx").graph.initializer)
    largest = max(abs(weight.astype(int)).max() for weight in weights if weight.dtype == "int8")
    assert 0 < 2 * 255 * largest < 2**15  # AVX2 adds each pair of products in 16 bits.


def test_int8_is_rejected_without_detections_to_compare(tmp_path, model):
    model.dataset_meta["score_thr"] = 1.0
    result = export_onnx(model, tmp_path / "a.onnx", int8=tmp_path).int8
    assert (result.image_count, result.agreement, result.is_accepted) == (0, 0, False)
    assert (tmp_path / "a.onnx").stat().st_size / 1e6 == result.megabytes[0]


def test_int8_comparison_runs_below_the_config_threshold(tmp_path, model):
    model.roi_head.test_cfg["score_thr"] = 1.0
    assert export_onnx(model, tmp_path / "a.onnx", int8=tmp_path).int8.image_count == 1


def create_detections(*scores, offset=0):
    boxes = torch.tensor([[30.0 * i, 0, 30 * i + 20, 20] for i in range(len(scores))]) + offset
    return boxes, torch.tensor(scores), torch.zeros(len(scores), dtype=torch.long)


def test_detection_agreement_uses_the_stored_threshold(model):
    wrapper, expected = (
        exporter.create_export_wrapper(model),
        create_detections(0.25, 0.22),
    )  # The threshold is 0.2.
    assert wrapper.compute_agreement(create_detections(0.21, 0.9), expected) == 1
    assert wrapper.compute_agreement(create_detections(0.25, 0.22, offset=100), expected) == 0
    assert wrapper.compute_agreement(create_detections(0.25, 0.1), expected) == pytest.approx(2 / 3)
    assert math.isnan(wrapper.compute_agreement(create_detections(0.1), create_detections(0.19)))


def test_multi_label_agreement_uses_the_head_threshold():
    head = dict(type="MultiLabelLinearClsHead", num_classes=3, in_channels=32, thr=0.7)
    wrapper = exporter.create_export_wrapper(
        state_dicts.build_model(
            "mmpretrain", **state_dicts.make_classifier_config() | dict(head=head)
        )
    )
    expected = [torch.tensor([[0.9, 0.8, 0.6]]).logit()]
    assert wrapper.compute_agreement([torch.tensor([[0.9, 0.6, 0.6]]).logit()], expected) == 0.5


@pytest.mark.parametrize(
    ("seconds", "agreement", "is_accepted"),
    [(0.5, 0.99, True), (1.1, 0.99, False), (0.5, 0.8, False)],
)
def test_quantization_result_requires_speedup_and_agreement(seconds, agreement, is_accepted):
    assert QuantizationResult((4, 1), (1, seconds), agreement, 8).is_accepted == is_accepted

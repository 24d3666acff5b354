"""A detector exported with `fixed` has static shapes, and still gives MMDetection's result."""

import numpy as np
import pytest
import torch

from mmwin.export import export_onnx
from mmwin.export.exporter import create_export_wrapper
from mmwin.export.wrappers.detection_selection import StaticSelector
from mmwin.predict import Predictor, load_model
from tests.utils.detectors import create_detector, create_image

pytest.importorskip("mmdet.models")


@pytest.mark.parametrize(("size", "count"), [(9000, 8000), (5000, 6000), (50, 7)])
def test_select_top_equals_a_full_sort(size, count):
    scores = torch.randperm(size, generator=torch.Generator().manual_seed(0)) / size
    indices, _ = StaticSelector().select_top(scores, count)
    assert torch.equal(indices, scores.argsort(descending=True)[:count])


@pytest.mark.parametrize("name", ["cascade_mask_rcnn_swin_t_3x_coco", "atss_swin_t_3x_coco"])
@torch.no_grad()
def test_fixed_graph_pads_the_detections_of_mmdet(tmp_path, name):
    model = load_model(*create_detector(name, tmp_path))
    if hasattr(model, "rpn_head"):  # So that there are fewer proposals than rows for them.
        model.rpn_head.test_cfg.update(max_per_img=120, min_bbox_size=8)
    wrapper = create_export_wrapper(model)
    wrapper.fix_shapes()
    images, counts = wrapper.create_random_input(1, 3, 70, 90), set()
    scores = wrapper.compute_reference(images, torch.zeros(1))[1]
    for score_thr in torch.tensor([[0.0], [scores[4:6].mean()], [0.6], [1.0]]):
        actual, expected = wrapper(images, score_thr), wrapper.compute_reference(images, score_thr)
        count = len(expected[0])
        counts.add(count)
        assert actual[1][count:].tolist() == [-1] * (20 - count)
        for output, reference in zip(actual, expected, strict=False):
            torch.testing.assert_close(output[:count], reference, atol=1e-3, rtol=0)
    assert len(counts) >= 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "prefix"), [("mask_rcnn_swin_t_coco", "rpn."), ("atss_swin_t_3x_coco", "")]
)
def test_fixed_file_is_within_the_limits_of_tensorrt(tmp_path, name, prefix):
    import onnx

    checkpoint, cfg = create_detector(name, tmp_path, **{f"model.test_cfg.{prefix}nms_pre": 4000})
    path = tmp_path / "model.onnx"
    export = export_onnx(load_model(checkpoint, cfg), path, size=(120, 200), fixed=True)
    assert list(export.image_errors) == [(120, 200)]

    graph = onnx.load(path).graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant":
            constants[node.output[0]] = node.attribute[0].t
    top_k_inputs = [constants[node.input[1]] for node in graph.node if node.op_type == "TopK"]
    assert max(onnx.numpy_helper.to_array(k).item() for k in top_k_inputs) <= 3840
    assert "NonZero" not in {node.op_type for node in graph.node}
    assert {output.type.tensor_type.shape.dim[0].dim_value for output in graph.output} == {20}

    image = create_image(240, 400)
    actual, expected = Predictor(path)(image), Predictor(checkpoint, cfg)(image)
    assert len(expected) > 1
    np.testing.assert_equal(actual.labels, expected.labels)
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.02)

"""Minimal ONNX files with mmwin's metadata, created without PyTorch."""

import json

import pytest


def create_identity_segmentor(path, shape=("n", 3, "h", "w"), **overrides):
    """Save a segmentor whose logits are its input, so it predicts the brightest channel."""
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")
    helper = onnx.helper
    images, logits = (
        helper.make_tensor_value_info(name, 1, shape) for name in ("images", "logits")
    )
    node = helper.make_node("Identity", ["images"], ["logits"])
    graph = helper.make_graph([node], "identity", [images], [logits])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    metadata = dict(task="segmentation", channels=3, steps=[], mean=[0], std=[1], order="RGB")
    metadata |= dict(classes=["r", "g", "b"], align_corners=False, dataset_meta={}) | overrides
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    onnx.save(model, path)
    return path

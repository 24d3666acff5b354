"""`prepare` reproduces the upstream pipelines' input from the ONNX metadata alone."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine import Config, DefaultScope
from mmengine.dataset import Compose
from mmengine.model import ImgDataPreprocessor
from PIL import Image

from mmwin.errors import MmwinError
from mmwin.export.metadata import build_metadata
from mmwin.export.wrappers.backbone import BackboneExportWrapper
from mmwin.preparation import prepare

KEEP_RATIO_RESIZE = dict(type="Resize", scale=(90, 50), keep_ratio=True)
PIPELINES = [
    ("mmdet", [KEEP_RATIO_RESIZE]),
    ("mmdet", [dict(type="Resize", scale=(33, 47), interpolation="area")]),
    ("mmdet", [dict(type="Resize", scale_factor=0.7, keep_ratio=True)]),
    ("mmdet", [KEEP_RATIO_RESIZE, dict(type="Pad", size=(100, 96), pad_val=dict(img=(1, 2, 3)))]),
    (
        "mmdet",
        [dict(type="Pad", pad_to_square=True, pad_val=114), dict(type="Pad", size_divisor=7)],
    ),
    ("mmseg", [KEEP_RATIO_RESIZE, dict(type="ResizeToMultiple", size_divisor=32)]),
    ("mmpretrain", [dict(type="ResizeEdge", scale=40, edge="long")]),
    (
        "mmpretrain",
        [
            dict(type="ResizeEdge", scale=37, backend="pillow", interpolation="bicubic"),
            dict(type="CenterCrop", crop_size=(32, 40)),
        ],
    ),
]


def build_model_and_metadata(scope, steps, **preprocessing):
    pytest.importorskip(f"{scope}.datasets")
    model = torch.nn.Module()
    model.out_indices = ()
    model.cfg = Config(dict(test_pipeline=[dict(type="LoadImageFromFile"), *steps]))
    with DefaultScope.overwrite_default_scope(scope):
        model.pipeline = Compose(model.cfg.test_pipeline)
    model.data_preprocessor = ImgDataPreprocessor((1.1, 2, 3), (4, 5e-6, 6), **preprocessing)
    model.dataset_meta = dict(classes=("a", "é"), fingerprints=["x"], data_root="/home/me")
    model.dataset_meta |= dict(image_size=np.array([3, 4]))
    return model, json.loads(json.dumps(build_metadata(model, BackboneExportWrapper(model))))


@pytest.mark.parametrize(("scope", "steps"), PIPELINES)
@given(height=st.integers(8, 150), width=st.integers(8, 150), bgr_to_rgb=st.booleans())
def test_prepare_equals_the_test_pipeline(
    tmp_path_factory, scope, steps, height, width, bgr_to_rgb
):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    path = tmp_path_factory.getbasetemp() / "prepared.png"
    Image.fromarray(pixels).save(path)
    model, metadata = build_model_and_metadata(scope, steps, bgr_to_rgb=bgr_to_rgb)
    pipeline_output = model.pipeline(dict(img_path=str(path)))
    batch = dict(inputs=[torch.tensor(pipeline_output["img"]).permute(2, 0, 1)])

    images, scale = prepare(pixels, metadata)
    np.testing.assert_equal(images, model.data_preprocessor(batch)["inputs"].numpy())
    if scope == "mmdet":
        assert scale == pytest.approx(pipeline_output.get("scale_factor", (1, 1)))


def test_build_metadata_includes_classes_but_no_fingerprints():
    _, metadata = build_model_and_metadata("mmdet", [KEEP_RATIO_RESIZE])
    assert metadata["classes"] == ["a", "é"]
    assert metadata["dataset_meta"] == dict(image_size=[3, 4])
    assert "fingerprints" not in json.dumps(metadata)


def test_build_metadata_gives_a_backbone_no_steps_for_an_unknown_transform():
    _, metadata = build_model_and_metadata(
        "mmdet", [dict(type="FixScaleResize", scale=(9, 9), keep_ratio=True)]
    )
    with pytest.raises(MmwinError, match="steps=null"):
        prepare(np.zeros((9, 9, 3), np.uint8), metadata)

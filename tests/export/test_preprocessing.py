"""From an image file on, an exported model gives its checkpoint's result or is rejected."""

import json
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmengine import Config, DefaultScope
from mmengine.dataset import Compose
from mmengine.registry import MODELS
from PIL import Image
from torch import nn

from mmwin.errors import MmwinError
from mmwin.export import export_onnx, preprocessing
from mmwin.export.exporter import create_export_wrapper
from mmwin.export.metadata import build_metadata
from mmwin.export.verification import predict_file
from mmwin.predict import Predictor
from mmwin.predict.backends.onnxruntime import OnnxRuntimeBackend
from mmwin.predict.backends.pytorch.backend import TorchBackend
from tests.utils import state_dicts
from tests.utils.detectors import create_detector

LOADER = dict(type="LoadImageFromFile")
RESIZE = dict(type="Resize", scale=(60, 40))
PACKERS = dict(mmpretrain="PackInputs", mmseg="PackSegInputs", mmdet="PackDetInputs")
NORMALIZATION = dict(mean=[120.0, 100, 90], std=[50.0, 60, 70])


@MODELS.register_module(force=True)
class OneConvolution(nn.Conv2d):
    """A backbone whose outputs depend on the neighboring pixels, and so on any padding."""

    def __init__(self):
        super().__init__(3, 4, 5, stride=2, padding=2)

    def forward(self, images):
        return (super().forward(images).sin(),)


def attach_pipeline(model, scope, model_config, transforms):
    """Set the attributes that `load_model` sets."""
    pipeline = [*transforms, dict(type=PACKERS[scope])]
    model.cfg = Config(dict(default_scope=scope, model=model_config, test_pipeline=pipeline))
    with DefaultScope.overwrite_default_scope(scope):
        model.pipeline = Compose(pipeline)
    model.dataset_meta = dict(classes=list("abc"))
    return model


def build_classifier(transforms, **preprocessor):
    config = dict(
        type="ImageClassifier",
        backbone=dict(type="OneConvolution"),
        neck=dict(type="GlobalAveragePooling"),
        head=dict(type="LinearClsHead", num_classes=3, in_channels=4),
        data_preprocessor=NORMALIZATION | preprocessor,
    )
    model = state_dicts.fill_parameters(state_dicts.build_model("mmpretrain", **config))
    return attach_pipeline(model, "mmpretrain", config, transforms)


def build_segmentor(transforms, mode, align_corners=False, **preprocessor):
    head = dict(type="FCNHead", in_channels=4, channels=4, num_classes=3, num_convs=1)
    config = dict(
        type="EncoderDecoder",
        backbone=dict(type="OneConvolution"),
        decode_head=dict(head, align_corners=align_corners),
        data_preprocessor=dict(type="SegDataPreProcessor", **NORMALIZATION) | preprocessor,
        test_cfg=Config(dict(mode=mode, crop_size=(24, 30), stride=(17, 20))),
    )
    model = state_dicts.fill_parameters(state_dicts.build_model("mmseg", **config))
    return attach_pipeline(model, "mmseg", config, transforms)


@pytest.fixture(scope="module")
def detector_config(tmp_path_factory):
    return create_detector("atss_swin_t_3x_coco", tmp_path_factory.mktemp("detector"))


def create_onnx_backend(model):
    """Return the ONNX backend on the real metadata, with the graph run by PyTorch."""
    wrapper = create_export_wrapper(model)
    metadata = {key: json.dumps(value) for key, value in build_metadata(model, wrapper).items()}
    session = SimpleNamespace(
        get_modelmeta=lambda: SimpleNamespace(custom_metadata_map=metadata),
        get_inputs=lambda: [SimpleNamespace(name="images", shape="NCHW")],
        get_overridable_initializers=lambda: [SimpleNamespace(name=x) for x in wrapper.options],
        get_outputs=lambda: [SimpleNamespace(name=name) for name in wrapper.outputs],
        run=lambda _, feed: [x.numpy() for x in wrapper(*map(torch.from_numpy, feed.values()))],
    )
    with patch("mmwin.predict.backends.onnxruntime._load_session", return_value=session):
        return OnnxRuntimeBackend("model.onnx", "cpu")


def write_image(directory, size, loader):
    """Write a TIFF for tifffile, and otherwise a JPEG that EXIF rotates by 90 degrees."""
    pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    if loader.get("imdecode_backend") == "tifffile":
        tifffile.imwrite(directory / "image.tif", pixels)
        return directory / "image.tif"
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save(directory / "image.jpg", exif=exif)
    return directory / "image.jpg"


@torch.no_grad()
def predict_with_both(model, path):
    return [predict_file(x, path) for x in (create_onnx_backend(model), TorchBackend(model))]


def draw_config(type_name, **arguments):
    return st.fixed_dictionaries(dict(type=st.just(type_name), **arguments))


sides = st.integers(20, 70)
sizes = st.tuples(sides, sides)
divisors = st.sampled_from([1, 7, 32])
pad_values = st.sampled_from([0, -1.5, 3])
interpolations = st.sampled_from(["bilinear", "nearest", "bicubic", "area"])
pad_colors = st.sampled_from([0, 114, dict(img=(10, 120, 240))])
loaders = st.one_of(
    draw_config("mmwin.LoadImage"),
    *(
        draw_config("LoadImageFromFile", to_float32=st.booleans(), **{key: st.just(value)})
        for key, value in [
            ("color_type", "color"),
            ("color_type", "unchanged"),
            ("color_type", "color_ignore_orientation"),
            ("imdecode_backend", "pillow"),
            ("imdecode_backend", "tifffile"),
        ]
    ),
)
resizes = st.one_of(
    draw_config("Resize", scale=sizes, keep_ratio=st.booleans(), interpolation=interpolations),
    draw_config(
        "Resize", scale_factor=st.sampled_from([0.7, (1.3, 0.9)]), keep_ratio=st.booleans()
    ),
)
crops_and_pads = st.one_of(
    draw_config("CenterCrop", crop_size=sizes),
    draw_config("Pad", size=sizes, pad_val=pad_colors),
    draw_config("Pad", size_divisor=divisors, pad_to_square=st.booleans(), pad_val=pad_colors),
)
edge_resizes = draw_config(
    "ResizeEdge", scale=sides, edge=st.sampled_from(["short", "long", "width", "height"])
)


@settings(max_examples=40)
@given(
    loader=loaders,
    transforms=st.lists(resizes | edge_resizes | crops_and_pads, max_size=3),
    size=sizes,
    preprocessor=st.fixed_dictionaries(
        dict(to_rgb=st.booleans(), pad_size_divisor=divisors, pad_value=pad_values)
    ),
)
def test_classifier_export_equals_checkpoint(tmp_path, loader, transforms, size, preprocessor):
    model = build_classifier([loader, *transforms], **preprocessor)
    actual, expected = predict_with_both(model, write_image(tmp_path, size, loader))
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-5)


@settings(max_examples=40)
@given(
    loader=loaders,
    transforms=st.lists(
        resizes | crops_and_pads | draw_config("ResizeToMultiple", size_divisor=divisors),
        max_size=2,
    ),
    size=sizes,
    options=st.fixed_dictionaries(
        dict(
            mode=st.sampled_from(["whole", "slide"]),
            align_corners=st.booleans(),
            bgr_to_rgb=st.booleans(),
            pad_val=pad_values,
            test_cfg=st.none()
            | st.builds(dict, size=sizes)
            | st.builds(dict, size_divisor=divisors),
        )
    ),
)
def test_segmentor_export_equals_checkpoint(tmp_path, loader, transforms, size, options):
    model = build_segmentor([loader, *transforms], **options)
    actual, expected = predict_with_both(model, write_image(tmp_path, size, loader))
    shape = expected.labels.shape
    np.testing.assert_allclose(
        actual.logits.resize(shape), expected.logits.resize(shape), atol=1e-4
    )


@given(
    loader=loaders,
    resize=resizes,
    transforms=st.lists(crops_and_pads, max_size=1),
    size=sizes,
    preprocessor=st.fixed_dictionaries(
        dict(bgr_to_rgb=st.booleans(), pad_size_divisor=st.just(32), pad_value=pad_values)
    ),
)
def test_detector_export_equals_checkpoint(
    tmp_path, detector_config, loader, resize, transforms, size, preprocessor
):
    checkpoint, cfg = detector_config
    cfg.model.data_preprocessor.update(preprocessor)
    model = state_dicts.build_model("mmdet", **cfg.model)
    model.load_state_dict(torch.load(checkpoint)["state_dict"])
    attach_pipeline(model, "mmdet", cfg.model, [loader, resize, *transforms])
    actual, expected = predict_with_both(model, write_image(tmp_path, size, loader))
    assert len(expected) > 1
    np.testing.assert_allclose(actual.scores, expected.scores, atol=1e-5)
    np.testing.assert_allclose(actual.boxes[0], expected.boxes[0], atol=1e-2)


@pytest.mark.parametrize(
    ("transforms", "setting"),
    [
        ([dict(LOADER, color_type="unchanged", imdecode_backend="pillow")], "imdecode_backend"),
        ([LOADER, dict(type="RandomFlip", prob=1.0)], "RandomFlip"),
        ([LOADER, dict(type="CenterCrop", crop_size=9, auto_pad=True)], "auto_pad=True"),
        ([LOADER, dict(type="Pad", size=(9, 9), padding_mode="edge")], "padding_mode='edge'"),
        ([LOADER, dict(type="Pad", size=(9, 9), pad_val=dict(img=0.5))], "pad_val"),
        ([LOADER, dict(type="PackInputs", input_key="mask")], "input_key='mask'"),
    ],
)
def test_export_names_an_unsupported_pipeline_setting(tmp_path, transforms, setting):
    with pytest.raises(MmwinError, match=setting):
        export_onnx(build_classifier(transforms), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_export_names_an_unsupported_preprocessor_setting(tmp_path):
    classifier = build_classifier([LOADER])
    classifier.data_preprocessor.__class__ = type(
        "Custom", (type(classifier.data_preprocessor),), {}
    )
    for model, setting in [
        (classifier, "data_preprocessor Custom"),
        (build_segmentor([LOADER], "whole", test_cfg=dict(size=(9, 9), mode="x")), "test_cfg.mode"),
    ]:
        with pytest.raises(MmwinError, match=setting):
            export_onnx(model, tmp_path / "model.onnx")


def test_export_rejects_a_detector_with_two_resizes(tmp_path, detector_config):
    config = detector_config[1].model
    model = attach_pipeline(
        state_dicts.build_model("mmdet", **config), "mmdet", config, [LOADER, *[RESIZE] * 2]
    )
    with pytest.raises(MmwinError, match="more than one Resize"):
        export_onnx(model, tmp_path / "model.onnx")


def test_export_verifies_the_result_from_an_image_file(tmp_path, monkeypatch):
    model = build_segmentor([LOADER, RESIZE], "slide", test_cfg=dict(size_divisor=32))
    assert len(export_onnx(model, tmp_path / "a.onnx").image_errors) == 2
    path = write_image(tmp_path, (50, 70), LOADER)
    expected = predict_file(TorchBackend(model), path).logits.resize((70, 50))
    actual = Predictor(tmp_path / "a.onnx")(path).logits.resize((70, 50))
    np.testing.assert_allclose(actual, expected, atol=1e-4)

    monkeypatch.setattr(preprocessing, "_describe_transform", lambda *_: None)
    with pytest.raises(MmwinError, match="cannot be matched with the checkpoint's"):
        export_onnx(model, tmp_path / "b.onnx")
    assert not (tmp_path / "b.onnx").exists()

"""An exported model gives PyTorch's outputs at any size, or rejects the size."""

import json

import pytest
import torch
import torch.nn.functional as F
from mmengine import Config
from torch import nn

from mmwin.cli import main
from mmwin.errors import MmwinError
from mmwin.export import export_onnx
from tests.reference.cases import noise
from tests.utils import state_dicts
from tests.utils.onnx_runtime import create_session, run_session

CSWIN = dict(type="mmwin.CSWinTransformer", embed_dims=16, depths=(1, 1, 1, 1))
SWIN = dict(type="mmwin.SwinTransformer", **state_dicts.MULTISCALE_SWIN_ARGUMENTS)
UFORMER = dict(type="mmwin.Uformer", embed_dims=8, depths=[1, 2, 1, 1, 1, 1, 1, 1, 1])
HEAD = dict(in_index=[0, 1, 2], channels=4, num_classes=3)

# These include feature maps of one token, of one window, and of just over one window.
SHAPES = [
    (3, 3, 250, 333),
    (1, 3, 3, 4),
    (2, 3, 64, 64),
    (1, 3, 65, 64),
    (1, 3, 65, 65),
    (5, 3, 9, 130),
]


def build_segmentor(backbone, head, **options):
    return state_dicts.build_model(
        "mmseg", type="EncoderDecoder", backbone=backbone, decode_head=head, **options
    )


def build_upernet():
    return build_segmentor(SWIN, dict(type="mmwin.UPerHead", in_channels=[8, 16, 32], **HEAD))


def build_semantic_fpn():
    neck = dict(type="FPN", in_channels=[16, 32, 64, 128], out_channels=4, num_outs=4)
    head = dict(type="FPNHead", in_channels=[4] * 3, feature_strides=[4, 8, 16], **HEAD)
    return build_segmentor(CSWIN, head, neck=neck)


MODELS = {
    "swin": lambda: state_dicts.build_swin(use_abs_pos_embed=True),
    "cswin": lambda: state_dicts.build_model("mmwin", **CSWIN),
    "classifier": state_dicts.build_classifier,
    "upernet": build_upernet,
    "semantic-fpn": build_semantic_fpn,
    "uformer": lambda: state_dicts.build_model("mmwin", **UFORMER, modulator=True),
    "uformer-cross": lambda: state_dicts.build_model("mmwin", **UFORMER, skip="cross"),
    "uformer-concat-cross": lambda: state_dicts.build_model(
        "mmwin", **UFORMER, skip="concat_cross"
    ),
}


@torch.no_grad()
def assert_outputs_match(session, model, shape):
    images = noise("images", shape)
    expected = model(images)
    if hasattr(model, "decode_head"):
        expected = F.interpolate(expected, shape[2:], mode="bilinear")
    expected = [expected] if isinstance(expected, torch.Tensor) else list(expected)
    torch.testing.assert_close(run_session(session, images), expected, rtol=0, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_export_matches_pytorch_at_other_sizes(tmp_path, exporter, name):
    model = state_dicts.fill_parameters(MODELS[name]())
    layers = list(model.modules())
    export_onnx(model, tmp_path / "model.onnx")
    assert list(model.modules()) == layers
    session = create_session(tmp_path / "model.onnx")
    for shape in SHAPES:
        assert_outputs_match(session, model, shape)


class ShapeDependentBackbone(nn.Module):
    """A backbone whose Python code reads the size."""

    out_indices = (0,)

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        return self.function(images)


@pytest.mark.parametrize(
    ("takes_first_branch", "shape"),
    [
        (lambda x: x.shape[2] < 400, (1, 3, 400, 5)),
        (lambda x: x.shape[3] > 9, (1, 3, 50, 9)),
        (lambda x: x.shape[0] < 8, (8, 3, 50, 50)),
    ],
)
def test_export_rejects_sizes_that_take_another_branch(
    tmp_path, exporter, takes_first_branch, shape
):
    model, path = (
        ShapeDependentBackbone(lambda x: x + 1 if takes_first_branch(x) else x - 1),
        tmp_path / "model.onnx",
    )
    if exporter == "dynamo":
        with pytest.raises(MmwinError, match=r"differs from PyTorch's.*`fixed`"):
            export_onnx(model, path)
        return
    export_onnx(model, path)
    assert_outputs_match(create_session(path), model, (2, 3, 399, 10))
    with pytest.raises(Exception, match="unsupported_size"):
        run_session(create_session(path), torch.zeros(shape))


@pytest.mark.parametrize("function", [lambda x: x / int(x.shape[2]), lambda x: x * len(x)])
def test_export_requires_fixed_for_a_specialized_size(tmp_path, exporter, function):
    model, path = ShapeDependentBackbone(function), tmp_path / "model.onnx"
    with pytest.raises(MmwinError, match="`fixed`"):
        export_onnx(model, path)
    assert list(tmp_path.iterdir()) == []
    export_onnx(model, path, size=(40, 50), fixed=True)
    assert_outputs_match(create_session(path), model, (1, 3, 40, 50))
    with pytest.raises(Exception, match="invalid dimensions"):
        run_session(create_session(path), torch.zeros(1, 3, 50, 50))


def create_checkpoint(scope, cfg, tmp_path):
    model = state_dicts.fill_parameters(state_dicts.build_model(scope, **cfg))
    text = Config(dict(default_scope=scope, model=cfg)).pretty_text
    meta = dict(cfg=text, dataset_meta=dict(classes=list("abcdé")))
    return model, state_dicts.save_checkpoint(
        dict(state_dict=model.state_dict(), meta=meta), tmp_path
    )


def test_export_command_prints_the_normalization(tmp_path, capsys):
    preprocessor = dict(mean=[1.5, 2, 3], std=[4, 5, 6], to_rgb=True)
    cfg = dict(
        state_dicts.make_classifier_config(depths=(2,), out_indices=(0,)),
        data_preprocessor=preprocessor,
    )
    model, checkpoint = create_checkpoint("mmpretrain", cfg, tmp_path)
    main(["export", checkpoint, tmp_path / "mon modèle.ONNX"])
    assert "RGB, (pixel - [1.5, 2.0, 3.0]) / [4.0, 5.0, 6.0]" in capsys.readouterr().out

    session = create_session(tmp_path / "mon modèle.ONNX")
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["classes"] == list("abcdé")
    bgr = (noise("photo", (1, 3, 70, 90)) * 9 + 20).clamp(0, 255).byte()
    mean, std = (torch.tensor(metadata[key])[:, None, None] for key in ("mean", "std"))
    [logits] = run_session(session, (bgr.flip(1) - mean) / std)
    [expected] = model.test_step(dict(inputs=bgr))
    torch.testing.assert_close(logits[0].softmax(0), expected.pred_score)


def test_export_command_requires_backbone_for_an_unsupported_detector(tmp_path, capsys):
    head = dict(
        type="FCOSHead",
        norm_cfg=None,
        num_classes=5,
        in_channels=8,
        feat_channels=4,
        stacked_convs=1,
    )
    preprocessor = dict(type="DetDataPreprocessor", bgr_to_rgb=True)
    cfg = dict(
        type="FCOS",
        backbone=dict(SWIN, depths=(1,), out_indices=(0,)),
        neck=None,
        bbox_head=head,
        data_preprocessor=preprocessor,
    )
    model, checkpoint = create_checkpoint("mmdet", cfg, tmp_path)
    with pytest.raises(SystemExit, match="1"):
        main(["export", checkpoint, tmp_path / "model.onnx"])
    assert "--backbone" in capsys.readouterr().err
    main(["export", checkpoint, tmp_path / "model.onnx", "--backbone", "--fixed", "--size", 40, 50])
    assert "RGB" in capsys.readouterr().out
    assert_outputs_match(create_session(tmp_path / "model.onnx"), model.backbone, (1, 3, 40, 50))


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        ("old.onnx", (9, 9), "exists"),
        ("a.pth", (9, 9), "end in .onnx"),
        ("a.onnx", (0, 9), "`size`"),
    ],
)
def test_export_keeps_existing_files_on_invalid_arguments(tmp_path, name, size, cause):
    (tmp_path / "old.onnx").write_text("old")
    with pytest.raises(MmwinError, match=cause):
        export_onnx(state_dicts.build_swin(), tmp_path / name, size=size)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]

"""Weights that were trained with other settings than the backbone's are reported."""

import logging
from types import SimpleNamespace

import pytest
from torch import nn

from mmwin.checkpoints import (
    CheckpointMetadata,
    convert_checkpoint,
    load_weights,
    mmengine_patch,
)
from mmwin.errors import MmwinError
from tests.utils import state_dicts

CSWIN = dict(type="mmwin.CSWinTransformer", embed_dims=8, depths=(1, 1), num_heads=(2, 2))
CSWIN |= dict(out_indices=(1,))
SWIN = dict(type="mmwin.SwinTransformer", **state_dicts.MULTISCALE_SWIN_ARGUMENTS)
UFORMER = dict(type="mmwin.Uformer", embed_dims=2, depths=(1,) * 9)


def build_model(backbone_cfg, **overrides):
    backbone = state_dicts.build_model("mmwin", **backbone_cfg | overrides)
    return nn.ModuleDict(dict(backbone=backbone))


@pytest.fixture
def warnings(monkeypatch):
    """The warnings that the loader logs."""
    messages = []

    def record_message(message, logger, level=logging.INFO):
        messages.extend([message] * (level == logging.WARNING))

    monkeypatch.setattr("mmwin.checkpoints.loader.print_log", record_message)
    return messages


@pytest.fixture
def save_with_record(monkeypatch, tmp_path):
    """A function that saves a model with the `meta` that a runner adds."""

    def save_state(runner, meta=None):
        contents = dict(state_dict=runner.model.state_dict(), meta=meta)
        state_dicts.save_checkpoint(contents, tmp_path)

    def save_with_record(model):
        monkeypatch.setattr(mmengine_patch, "upstream_save_from_runner", save_state)
        mmengine_patch.save_from_runner(SimpleNamespace(model=model))
        return tmp_path / "weights.pth"

    return save_with_record


@pytest.mark.parametrize("origin", ["record", "config"])
@pytest.mark.parametrize("is_converted", [False, True])
@pytest.mark.parametrize(
    ("backbone_cfg", "name", "value"),
    [
        (CSWIN, "stripe_widths", (3, 3)),
        (CSWIN, "num_heads", (4, 4)),
        (SWIN, "shift", False),
        (SWIN, "pad_small_map", False),
        (UFORMER, "shift_bottleneck", True),
    ],
)
def test_load_weights_names_differing_setting(
    tmp_path, warnings, save_with_record, origin, is_converted, backbone_cfg, name, value
):
    trained = build_model(backbone_cfg, **{name: value})
    if origin == "record":
        path = save_with_record(trained)
    else:
        text = f"default_scope = 'mmseg'\nmodel = dict(backbone={backbone_cfg | {name: value}})"
        contents = dict(state_dict=trained.state_dict(), meta=dict(cfg=text))
        path = state_dicts.save_checkpoint(contents, tmp_path)
    if is_converted:
        convert_checkpoint(path, path := tmp_path / "converted.safetensors")
    load_weights(trained, path)
    assert not warnings
    load_weights(build_model(backbone_cfg).backbone, path, prefix="backbone")
    assert len(warnings) == 1 and f"trained with {name}=" in warnings[0]


def test_load_weights_reports_original_concat_cross_uformer(tmp_path, warnings):
    model = build_model(UFORMER, skip="concat_cross")
    renames = {
        r"^(input_proj|output_proj)\.": r"\1.proj.0.",
        r"^downsamples\.(\d)\.": r"dowsample_\1.conv.0.",
        r"^decoders\.0\.0\.attn\.to_qkv": "decoderlayer_0.blocks.0.cross_attn.qkv.to_qkv",
        r"^decoders\.0\.0\.attn\.qkv": "decoderlayer_0.blocks.0.cross_attn.qkv.to_qkv",
        r"^encoders\.0\.": "encoderlayer_0.blocks.",
    }
    state = mmengine_patch._revise_keys(model.backbone.state_dict(), renames.items())
    original_path = state_dicts.save_checkpoint(state, tmp_path)
    convert_checkpoint(original_path, tmp_path / "converted.safetensors")
    for path in (original_path, tmp_path / "converted.safetensors"):
        with pytest.raises(MmwinError, match="authors' concat_cross"):
            load_weights(model, path)
        load_weights(model, path, fine_tuning=True)
        assert "authors' concat_cross" in warnings.pop()


@pytest.mark.parametrize(
    ("meta", "expected"),
    [({}, dict(pad_small_map=True, out_indices=(0, 1, 2, 3))), (dict(backbone_settings={}), {})],
)
def test_parse_config_restores_swin_defaults_of_earlier_releases(meta, expected):
    text = "default_scope = 'mmpretrain'\nmodel = dict(backbone=dict(type='mmwin.SwinTransformer'))"
    cfg = CheckpointMetadata("a.pth", dict(meta, cfg=text)).parse_config("default_scope", "model")
    assert cfg["model"]["backbone"] == dict(type="mmwin.SwinTransformer", **expected)

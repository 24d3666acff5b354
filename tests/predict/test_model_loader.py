import sys

import pytest
import torch
from mmengine import Config

from mmwin.checkpoints import CheckpointMetadata, convert_checkpoint
from mmwin.checkpoints.embedded_config import build_prediction_config
from mmwin.config import get_shipped_configs, load_config
from mmwin.errors import MmwinError
from mmwin.predict import load_model


def save_with_edited_config(checkpoint, directory, edit_config):
    contents = torch.load(checkpoint, weights_only=True)
    contents["meta"]["cfg"] = edit_config(contents["meta"]["cfg"])
    torch.save(contents, directory / "changed.pth")
    return directory / "changed.pth"


@pytest.fixture
def assert_no_code_runs(tmp_path, monkeypatch):
    """Create the importable module `trap`, and fail if it or a config creates the file `ran`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "trap.py").write_text("open('ran', 'w').close()")
    yield
    sys.modules.pop("trap", None)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "line",
    [
        "open('ran', 'w')",
        "import trap",
        "_base_ = ['trap.py']",
        "custom_imports = dict(imports=['trap'])",
        "custom_hooks = [dict(type='trap.Hook')]",
        "work_dir = open('ran', 'w').name",
    ],
)
def test_load_model_does_not_execute_embedded_config(
    create_checkpoint, tmp_path, assert_no_code_runs, line
):
    checkpoint, _, original = create_checkpoint("denoiser")
    model = load_model(
        save_with_edited_config(checkpoint, tmp_path, lambda text: f"{line}\n{text}")
    )
    torch.testing.assert_close(model.state_dict(), original.state_dict())
    assert not model.training


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("type='FPN'", "type=open('ran', 'w').name"),
        ("type='FPN'", "**dict(type='FPN')"),
        ("type='FPN'", "type='builtins.open', file='ran', mode='w'"),
        ("type='FPN'", "type='trap'"),
        ("type='FPN'", "type='trap.Neck'"),
        ("type='FPN'", "type='mmdet.trap'"),
        ("type='FPN'", "type='FPN', _scope_='trap'"),
        ("default_scope = 'mmdet'", "default_scope = 'trap'"),
        ("type='FPN'", "type='CameraMotionCompensation', warp_mode='trap'"),
        ("type='FPN'", "type='mmpretrain.TIMMBackbone'"),
        ("type='nms'", 'type=\'open("ran", "w")\''),
        ("type='nms'", "type='exec'"),
        (
            "type='MaskRCNN'",
            "type='KnowledgeDistillationSingleStageDetector', teacher_config='trap.py'",
        ),
        ("type='Resize'", "type='RandomResize', resize_type='trap.Step'"),
        ("type='Resize'", "type='RandomResize', resize_type='trap'"),
        ("model = dict(", "model = dict(("),
        ("model = dict(", "other = dict("),
    ],
)
def test_load_model_rejects_model_config_that_runs_code(
    create_checkpoint, tmp_path, assert_no_code_runs, old, new
):
    pytest.importorskip("mmpretrain")

    def edit_config(text):
        assert old in text
        return text.replace(old, new)

    with pytest.raises(MmwinError, match=r"changed\.pth.*(--config|`config`)"):
        load_model(save_with_edited_config(create_checkpoint("detector")[0], tmp_path, edit_config))


def test_parse_config_inverts_pretty_text():
    model = dict(
        ranges=((-1, 64), (-float("inf"), float("inf"))),
        table={"a.b": dict(x=None), 1: [{"c-d": 1e-3}]},
        text='it\'s "é"\n',
    )
    assert CheckpointMetadata("", dict(cfg=Config(dict(model=model)).pretty_text)).parse_config(
        "model"
    ) == dict(model=model)


def test_build_prediction_config_accepts_shipped_configs():
    for library in ("mmdet", "mmseg", "mmpretrain"):
        pytest.importorskip(library)
    methods = {name.split("swin")[0].split("uformer")[0]: name for name in get_shipped_configs()}
    for name in methods.values():
        cfg = Config(load_config(name).to_dict(), format_python_code=False)
        assert (
            build_prediction_config(CheckpointMetadata(name, dict(cfg=cfg.pretty_text))).model.type
            == cfg.model.type
        )


def test_load_model_requires_config_unless_embedded(create_checkpoint, tmp_path):
    checkpoint, cfg, original = create_checkpoint("segmentor")
    without_config, with_config = tmp_path / "bare.safetensors", tmp_path / "kept.safetensors"
    convert_checkpoint(checkpoint, without_config)
    convert_checkpoint(checkpoint, with_config, keep_config=True)
    with pytest.raises(MmwinError, match="holds no config"):
        load_model(without_config)
    cfg.dump(tmp_path / "config.py")
    for model in (load_model(with_config), load_model(without_config, tmp_path / "config.py")):
        torch.testing.assert_close(model.state_dict(), original.state_dict())
        assert model.dataset_meta["classes"][0] == "cat"


def test_load_model_uses_config_classes_if_checkpoint_has_none(create_checkpoint, tmp_path):
    _, cfg, original = create_checkpoint("detector")
    torch.save(original.state_dict(), tmp_path / "bare.pth")
    assert load_model(tmp_path / "bare.pth", cfg).dataset_meta["classes"][0] == "circle"


def test_load_model_rejects_unavailable_device(create_checkpoint):
    with pytest.raises(MmwinError, match="cuda:99"):
        load_model(create_checkpoint("denoiser")[0], device="cuda:99")

"""`mmwin convert` and `convert_checkpoint`."""

import numpy as np
import pytest
import safetensors.torch
import torch

from mmwin import SwinTransformer
from mmwin.checkpoints import (
    convert_checkpoint,
    load_weights,
    read_checkpoint,
    read_checkpoint_metadata,
)
from mmwin.cli import main
from tests.utils import state_dicts

CLASSES = ["chat «noir»", 'dog, "big"']
META = dict(
    cfg="data_root = '/home/me'",
    dataset_meta=dict(classes=CLASSES, palette=np.eye(2, 3, dtype=int)),
)


@pytest.fixture
def saved_classifier(tmp_path):
    model = state_dicts.fill_parameters(state_dicts.build_classifier())
    contents = dict(state_dict=model.state_dict(), meta=META, optimizer={"state": torch.ones(9)})
    return model, state_dicts.save_checkpoint(contents, tmp_path)


def test_convert_writes_only_weights_and_classes(saved_classifier, tmp_path):
    target = tmp_path / "new directory" / "modèle.SafeTensors"
    main(["convert", saved_classifier[1], target])
    model = state_dicts.build_classifier()
    model.load_state_dict(safetensors.torch.load_file(target))
    state_dicts.assert_same_outputs(model, saved_classifier[0])
    dataset_meta = dict(classes=CLASSES, palette=[(1, 0, 0), (0, 1, 0)])
    assert read_checkpoint(target)["meta"] == dict(dataset_meta=dataset_meta)


def test_convert_keeps_config_with_flag(saved_classifier, tmp_path):
    main(["convert", saved_classifier[1], tmp_path / "a.safetensors", "--keep-config"])
    assert read_checkpoint(tmp_path / "a.safetensors")["meta"]["cfg"] == META["cfg"]


def test_convert_remaps_timm_checkpoint(tmp_path):
    reference, model = state_dicts.build_timm_swin(), state_dicts.build_classifier()
    main(
        [
            "convert",
            state_dicts.save_checkpoint(reference.state_dict(), tmp_path),
            tmp_path / "a.safetensors",
        ]
    )
    load_weights(model, tmp_path / "a.safetensors")
    state_dicts.assert_same_outputs(model, reference)


@pytest.mark.parametrize("scope", ["mmdet", "mmseg"])
def test_convert_output_loads_strictly_in_upstream_swin(tmp_path, scope):
    model, upstream_model = (
        state_dicts.fill_parameters(state_dicts.build_swin()),
        state_dicts.build_model(
            scope, type="SwinTransformer", **state_dicts.MULTISCALE_SWIN_ARGUMENTS
        ),
    )
    main(
        [
            "convert",
            state_dicts.save_checkpoint(model.state_dict(), tmp_path),
            tmp_path / "upstream.pth",
        ]
    )
    state = torch.load(tmp_path / "upstream.pth", weights_only=True)["state_dict"]
    torch.nn.ModuleDict(dict(backbone=upstream_model)).load_state_dict(state)
    state_dicts.assert_same_outputs(model, upstream_model)


def test_convert_output_loads_strictly_in_mmpretrain(saved_classifier, tmp_path):
    main(["convert", saved_classifier[1], tmp_path / "upstream.pth"])
    upstream_model = state_dicts.build_upstream_classifier()
    upstream_model.load_state_dict(
        torch.load(tmp_path / "upstream.pth", weights_only=True)["state_dict"]
    )
    state_dicts.assert_same_outputs(saved_classifier[0], upstream_model)


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("weights.pth", "exists"),
        ("a.onnx", "must end in .safetensors"),
        ("weights.pth/a.pth", "Cannot write"),
    ],
)
def test_convert_rejects_invalid_target_without_changing_files(
    saved_classifier, tmp_path, capsys, target, cause
):
    original_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(SystemExit, match="1"):
        main(["convert", saved_classifier[1], tmp_path / target])
    assert cause in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_files


def test_convert_rejects_upstream_format_for_cswin(tmp_path, capsys):
    cswin = state_dicts.build_model(
        "mmwin", type="mmwin.CSWinTransformer", embed_dims=16, depths=(1, 1, 1, 1)
    )
    with pytest.raises(SystemExit, match="1"):
        main(
            [
                "convert",
                state_dicts.save_checkpoint(cswin.state_dict(), tmp_path),
                tmp_path / "upstream.pth",
            ]
        )
    assert "holds a CSWin, which OpenMMLab does not have" in capsys.readouterr().err


@pytest.mark.parametrize("suffix", [".safetensors", ".pth"])
def test_convert_checkpoint_drops_undocumented_fields(tmp_path, suffix):
    backbone = SwinTransformer(embed_dims=8, depths=(1, 1, 1, 1), num_heads=(1, 1, 1, 1))
    state = {f"backbone.{key}": value for key, value in backbone.state_dict().items()}
    dataset_meta = dict(classes=["cat"], fingerprints=["private"], patient="private")
    meta = dict(dataset_meta=dataset_meta, score_thr=0.25, experiment_name="private")
    torch.save(dict(state_dict=state, meta=meta), tmp_path / "source.pth")
    convert_checkpoint(tmp_path / "source.pth", target := tmp_path / f"target{suffix}")
    assert read_checkpoint_metadata(target).dataset_meta == dict(classes=["cat"], score_thr=0.25)
    assert b"private" not in target.read_bytes()

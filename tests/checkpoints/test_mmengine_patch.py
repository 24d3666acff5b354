"""The loading functions of MMEngine and the OpenMMLab libraries accept every format."""

import pytest
import safetensors.torch
import torch
from mmengine.runner import Runner, load_checkpoint

from mmwin.errors import MmwinError
from tests.utils import state_dicts


def build_loaded_runner(model, path, tmp_path, training=False, **options):
    """Return a runner that has loaded `path`, as it does before the first batch."""
    runner = Runner(model, str(tmp_path), load_from=path, log_level="ERROR", **options)
    if training:
        from mmengine.runner import EpochBasedTrainLoop

        runner._train_loop = EpochBasedTrainLoop(runner, torch.utils.data.DataLoader([0]), 1)
    runner.call_hook("before_run")
    runner.load_or_resume()
    return runner


@pytest.fixture
def saved_timm_swin(tmp_path):
    """A timm classifier and the path of its checkpoint."""
    reference = state_dicts.build_timm_swin()
    safetensors.torch.save_file(reference.state_dict(), tmp_path / "timm.safetensors")
    return reference, str(tmp_path / "timm.safetensors")


def test_load_checkpoint_remaps_weights(saved_timm_swin):
    model = state_dicts.build_classifier()
    assert load_checkpoint(model, saved_timm_swin[1], strict=True)["meta"] == {}
    state_dicts.assert_same_outputs(model, saved_timm_swin[0])


def test_model_init_cfg_remaps_weights(saved_timm_swin):
    init_cfg = dict(type="Pretrained", checkpoint=saved_timm_swin[1])
    model = state_dicts.build_model(
        "mmpretrain", **state_dicts.make_classifier_config(), init_cfg=init_cfg
    )
    model.init_weights()
    state_dicts.assert_same_outputs(model, saved_timm_swin[0])


@pytest.mark.parametrize("hook", ["EMAHook", "mmpretrain.EMAHook"])
def test_load_from_updates_model_and_ema(saved_timm_swin, tmp_path, hook):
    runner = build_loaded_runner(
        state_dicts.build_classifier(), saved_timm_swin[1], tmp_path, custom_hooks=[dict(type=hook)]
    )
    state_dicts.assert_same_outputs(runner.model, saved_timm_swin[0])
    runner.call_hook("before_test_epoch")
    state_dicts.assert_same_outputs(runner.model, saved_timm_swin[0])


def test_load_from_accepts_mismatched_head_only_in_training(saved_timm_swin, tmp_path, log_lines):
    with pytest.raises(MmwinError, match=r"timm\.safetensors .*head\.fc\.\w+ is \[5.* \[3"):
        build_loaded_runner(state_dicts.build_classifier(classes=3), saved_timm_swin[1], tmp_path)
    model = build_loaded_runner(
        state_dicts.build_classifier(classes=3), saved_timm_swin[1], tmp_path, training=True
    ).model
    assert model.backbone.norm2.weight.equal(saved_timm_swin[0].norm.weight)
    assert "left at initial values: head; shape mismatches: head.fc." in log_lines[0]


def test_load_checkpoint_is_unchanged_for_other_models(tmp_path):
    model = torch.nn.Linear(2, 2)
    load_checkpoint(
        model, state_dicts.save_checkpoint({"bias": torch.ones(2), "odd": torch.ones(1)}, tmp_path)
    )
    assert model.bias.eq(1).all()

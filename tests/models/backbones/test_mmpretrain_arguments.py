"""Changing only the backbone's `type` in an MMPretrain config preserves the logits."""

import pytest
from mmengine.registry import DefaultScope

from mmwin import SwinTransformer
from mmwin.errors import InvalidArgumentError
from tests.reference.cases import noise
from tests.utils import state_dicts

ARCH = dict(embed_dims=8, depths=[2, 2, 2, 2], num_heads=[1, 2, 2, 4])


def build_classifier(backbone_type, **arguments):
    return state_dicts.build_model(
        "mmpretrain",
        type="ImageClassifier",
        backbone=dict(type=backbone_type, arch=ARCH, **arguments),
        neck=dict(type="GlobalAveragePooling"),
        head=dict(type="LinearClsHead", num_classes=5, in_channels=64),
    )


@pytest.mark.parametrize(
    "arguments",
    [
        dict(img_size=64, window_size=2),
        dict(img_size=64, window_size=2, pad_small_map=True),
        dict(img_size=64, stage_cfgs=dict(block_cfgs=dict(window_size=2))),
        dict(img_size=64, window_size=4, patch_size=2, use_abs_pos_embed=True),
    ],
)
def test_swin_in_mmpretrain_model_matches_upstream_logits(arguments):
    upstream = state_dicts.fill_parameters(build_classifier("SwinTransformer", **arguments))
    model = build_classifier("mmwin.SwinTransformer", **arguments)
    model.load_state_dict(upstream.state_dict())
    state_dicts.assert_same_outputs(model, upstream, noise("images", (1, 3, 64, 64)))


def test_swin_in_mmpretrain_model_rejects_unimplemented_argument():
    with pytest.raises(InvalidArgumentError, match="Set out_after_downsample=False"):
        build_classifier("mmwin.SwinTransformer", out_after_downsample=True)


def test_swin_outside_mmpretrain_model_keeps_mmdet_defaults():
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        backbone = SwinTransformer(**ARCH)
    assert backbone.out_indices == (0, 1, 2, 3) and backbone.function_settings["pad_small_map"]

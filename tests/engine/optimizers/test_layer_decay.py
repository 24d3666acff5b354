"""Layer-wise learning-rate decay."""

import pytest
from mmengine.optim import build_optim_wrapper
from torch import nn

from mmwin.errors import MmwinError
from tests.utils import state_dicts


def get_group_settings(model, constructor="mmwin.LayerDecayConstructor", **paramwise):
    cfg = dict(
        optimizer=dict(type="AdamW", lr=1.0, weight_decay=0.1),
        constructor=constructor,
        paramwise_cfg=paramwise,
    )
    names = {parameter: name for name, parameter in model.named_parameters()}
    return {
        names[group["params"][0]]: (group["lr"], group["weight_decay"])
        for group in build_optim_wrapper(model, cfg).optimizer.param_groups
    }


def test_layer_decay_matches_mmpretrain():
    upstream_model = state_dicts.build_upstream_classifier()
    upstream_constructor = "mmpretrain.LearningRateDecayOptimWrapperConstructor"
    options = dict(layer_decay_rate=0.5, norm_decay_mult=0)
    expected = get_group_settings(upstream_model, upstream_constructor, **options)
    assert get_group_settings(state_dicts.build_classifier(), **options) == expected
    assert (
        get_group_settings(state_dicts.build_classifier(), upstream_constructor, **options)
        == expected
    )


@pytest.mark.parametrize("family", ["Swin", "CSWin"])
def test_layer_decay_finds_nested_backbone(family):
    sizes = dict(embed_dims=16, depths=(1, 1, 1, 1), num_heads=(2, 2, 2, 2))
    backbone = state_dicts.build_model("mmwin", type=f"mmwin.{family}Transformer", **sizes)
    detector = nn.ModuleDict(dict(backbone=backbone, neck=nn.Linear(1, 1)))
    custom_keys = {"stages.3": dict(lr_mult=0.1), "norm": dict(decay_mult=0)}
    settings = get_group_settings(
        nn.ModuleDict(dict(student=detector)), layer_decay_rate=0.5, custom_keys=custom_keys
    )
    assert settings["student.neck.weight"] == (1, 0.1)
    assert settings["student.backbone.norm0.weight"] == (1, 0)
    assert settings["student.backbone.stages.3.blocks.0.ffn.layers.1.weight"] == (0.05, 0.1)
    assert settings["student.backbone.stages.2.blocks.0.norm1.weight"] == (0.25, 0)
    assert settings["student.backbone.patch_embed.projection.weight"] == (0.5**5, 0.1)


def test_layer_decay_rejects_missing_rate_or_backbone():
    with pytest.raises(MmwinError, match=r"`layer_decay_rate`.*got None"):
        get_group_settings(state_dicts.build_swin(), decay_rate=0.9)
    with pytest.raises(MmwinError, match="this Linear has none"):
        get_group_settings(nn.Linear(1, 1), layer_decay_rate=0.9)

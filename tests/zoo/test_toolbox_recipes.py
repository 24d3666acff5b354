"""DINO and Mask2Former against the configs of mmdet and mmseg."""

import pytest
from mmengine import DefaultScope
from mmengine.optim import build_optim_wrapper
from torch import nn

from mmwin.compat.config_bases import get_config_directory
from mmwin.config import load_config
from mmwin.config.data_paths import get_data_paths
from mmwin.zoo.cost import build_meta_model
from tests.utils.shipped_configs import load_shipped_config


def build_parameter_settings(cfg):
    """Return the model, and the (learning rate, weight decay) of each parameter by name."""
    model = build_meta_model(cfg)
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        optimizer = build_optim_wrapper(model, cfg.optim_wrapper).optimizer
    groups = {p: group for group in optimizer.param_groups for p in group["params"]}
    return model, {
        name: (groups[p]["lr"], groups[p]["weight_decay"]) for name, p in model.named_parameters()
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "library", "upstream_name"),
    [
        ("mask2former_swin_t_coco", "mmdet", "mask2former_swin-t-p4-w7-224_8xb2-lsj-50e_coco"),
        ("mask2former_swin_t_ade20k", "mmseg", "mask2former_swin-t_8xb2-160k_ade20k-512x512"),
    ],
)
def test_mask2former_parameter_groups_match_the_toolbox_config(name, library, upstream_name):
    cfg = load_shipped_config(name)
    upstream = load_config(get_config_directory(library) / f"mask2former/{upstream_name}.py")
    assert cfg.model.backbone.drop_path_rate == upstream.model.backbone.drop_path_rate
    upstream.model.backbone.type = "mmwin.SwinTransformer"  # Upstream's needs tensor values.
    assert build_parameter_settings(cfg)[1] == build_parameter_settings(upstream)[1]


def test_mask2former_exempts_every_cswin_norm_from_weight_decay():
    model, settings = build_parameter_settings(load_shipped_config("mask2former_cswin_t_coco"))
    for module_name, module in model.backbone.named_modules(prefix="backbone"):
        expected = 1e-5, 0 if isinstance(module, nn.LayerNorm) else 0.05
        for name, _ in module.named_parameters(module_name, recurse=False):
            assert settings[name] == pytest.approx(expected), name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mask2former_swin_t_coco", ["instances_train2017.json", "train2017"]),
        ("htc_swin_b_22k_6x_coco", ["instances_train2017.json", "train2017", "train2017"]),
    ],
)
def test_get_data_paths_lists_semantic_masks_only_if_they_are_loaded(name, expected):
    assert [path.name for path in get_data_paths(load_shipped_config(name), "train")] == expected

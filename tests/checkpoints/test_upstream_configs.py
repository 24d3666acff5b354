"""In mmdet's and mmseg's own configs, `type="mmwin.SwinTransformer"` changes nothing but speed."""

import copy
import re
from pathlib import Path

import pytest
import torch
from mmengine import Config
from mmengine.logging import MMLogger
from mmengine.model import revert_sync_batchnorm
from mmengine.optim import build_optim_wrapper
from mmengine.registry import DefaultScope
from mmengine.runner import load_checkpoint

import mmwin
from tests.reference.cases import noise
from tests.utils import state_dicts

MMWIN_SWIN_TYPE = "mmwin.SwinTransformer"
MODELS = {
    "Mask R-CNN": ("mmdet", "swin/mask-rcnn_swin-t-p4-w7_fpn_1x_coco.py"),
    "RetinaNet": ("mmdet", "swin/retinanet_swin-t-p4-w7_fpn_1x_coco.py"),
    "Mask2Former": ("mmdet", "mask2former/mask2former_swin-t-p4-w7-224_8xb2-lsj-50e_coco.py"),
    "DINO": ("mmdet", "dino/dino-5scale_swin-l_8xb2-12e_coco.py"),
    "UperNet": (
        "mmseg",
        "swin/swin-tiny-patch4-window7-in1k-pre_upernet_8xb2-160k_ade20k-512x512.py",
    ),
}


def get_config_directory(scope):
    return Path(pytest.importorskip(scope).__file__).parent / ".mim" / "configs"


def iter_swin_configs(node):
    if isinstance(node, dict):
        if str(node.get("type")).endswith("SwinTransformer"):
            yield node
        for child in node.values():
            yield from iter_swin_configs(child)


def find_swin_config_files(scope):
    """Return the config files that use a Swin, directly or through their bases."""
    texts = {path: path.read_text() for path in get_config_directory(scope).rglob("*.py")}
    paths = new_paths = {path for path, text in texts.items() if "SwinTransformer" in text}
    while new_paths:
        names = re.compile("|".join(re.escape(path.name) for path in new_paths))
        new_paths = {path for path, text in texts.items() if names.search(text)} - paths
        paths = paths | new_paths
    return sorted(paths)


@pytest.mark.slow
@pytest.mark.parametrize("scope", ["mmdet", "mmseg"])
def test_swin_has_upstream_parameters_in_every_config(scope):
    paths, backbones = find_swin_config_files(scope), {}
    for path in paths:
        for backbone in iter_swin_configs(Config.fromfile(path).get("model")):
            backbones[repr(backbone)] = backbone
    print(f"{scope}: {len(backbones)} different backbones in {len(paths)} configs")
    assert len(backbones) > 10
    for backbone in backbones.values():
        with torch.device("meta"):
            mmwin_model = state_dicts.build_model(scope, **{**backbone, "type": MMWIN_SWIN_TYPE})
        with pytest.MonkeyPatch.context() as patch:  # The upstream Swin cannot be built on "meta".
            patch.setattr(torch.nn.Linear, "reset_parameters", lambda self: None)
            upstream_model = state_dicts.build_model(scope, **backbone)
        assert describe_parameters(mmwin_model) == describe_parameters(upstream_model), backbone


def describe_parameters(model):
    model.train()  # Only then does the upstream Swin freeze its stages.
    return [(name, p.shape, p.requires_grad) for name, p in model.named_parameters()]


def build_model_pair(scope, file):
    """Return the config, the upstream model, and the same model with mmwin's Swin."""
    cfg = Config.fromfile(get_config_directory(scope) / file)
    cfg.model.backbone.init_cfg = None
    mmwin_model_cfg = copy.deepcopy(cfg.model)
    mmwin_model_cfg.backbone.type = MMWIN_SWIN_TYPE
    return cfg, *(
        revert_sync_batchnorm(state_dicts.build_model(scope, **m)).eval()
        for m in (cfg.model, mmwin_model_cfg)
    )


def get_optimizer_settings(model, cfg):
    """Return each parameter's name, learning rate and weight decay."""
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        optimizer = build_optim_wrapper(model, cfg.optim_wrapper).optimizer
    names = {parameter: name for name, parameter in model.named_parameters()}
    return [
        (names[parameter], group["lr"], group["weight_decay"])
        for group in optimizer.param_groups
        for parameter in group["params"]
    ]


@torch.no_grad()
def predict_random_image(model, scope):
    size = (96, 128)
    image = (noise("image", (3, *size)) * 50 + 128).clamp(0, 255).byte()
    structures = pytest.importorskip(f"{scope}.structures")
    sample = (structures.DetDataSample if scope == "mmdet" else structures.SegDataSample)()
    sample.set_metainfo(dict(img_shape=size, ori_shape=size, scale_factor=(1, 1)))
    [result] = model.test_step(dict(inputs=[image], data_samples=[sample]))
    if scope == "mmseg":
        return result.seg_logits.data
    instances = result.pred_instances
    assert len(instances) > 0
    return instances


def assert_same_detections(actual, expected):
    """Match each top-scoring detection by value, because near ties may change order."""
    assert len(actual) == len(expected)
    for detection in expected[expected.scores.topk(min(20, len(expected))).indices]:
        is_match = (
            (actual.labels == detection.labels)
            & torch.isclose(actual.scores, detection.scores, rtol=1e-4, atol=1e-6)
            & ((actual.bboxes - detection.bboxes).abs().amax(1) < 1e-2)
        )
        if "masks" in actual:
            is_match &= (actual.masks != detection.masks).flatten(1).sum(1) <= 2
        assert is_match.any()


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_swin_matches_upstream_predictions_and_optimizer_settings(name, tmp_path, monkeypatch):
    monkeypatch.setattr(MMLogger.get_current_instance(), "disabled", True)
    torch.manual_seed(0)
    scope = MODELS[name][0]
    cfg, upstream_model, mmwin_model = build_model_pair(*MODELS[name])
    state_dicts.fill_parameters(upstream_model.backbone)
    if hasattr(upstream_model, "level_embed"):  # DINO's is uninitialized until `init_weights`.
        torch.nn.init.normal_(upstream_model.level_embed)
    path = state_dicts.save_checkpoint({"state_dict": upstream_model.state_dict()}, tmp_path)
    load_checkpoint(mmwin_model, path, strict=True)
    Path(path).unlink()

    actual, expected = (
        predict_random_image(mmwin_model, scope),
        predict_random_image(upstream_model, scope),
    )
    if scope == "mmseg":
        assert (actual - expected).norm() / expected.norm() < 2e-5
    else:
        assert_same_detections(actual, expected)
    assert get_optimizer_settings(mmwin_model, cfg) == get_optimizer_settings(upstream_model, cfg)


def iter_training_losses(model, step_count):
    """Train with the upstream UperNet recipe's optimizer, at a higher learning rate."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, weight_decay=0.01)
    model.train()
    for step in range(step_count):
        images = noise(f"batch {step}", (2, 3, 50, 70)).to(next(model.parameters()))
        feature_maps = model(images)
        loss = sum(
            (m - torch.nn.functional.interpolate(images[:, :1], m.shape[2:])).square().mean()
            for m in feature_maps
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


@pytest.mark.parametrize(
    ("sizes", "dtype", "tolerance"),
    [
        pytest.param(state_dicts.MULTISCALE_SWIN_ARGUMENTS, torch.float32, 2e-5, id="small"),
        # In float32, rounding alone moves the upstream Swin-T's own losses by over 2e-5.
        pytest.param({}, torch.float64, 1e-10, id="Swin-T", marks=pytest.mark.slow),
    ],
)
def test_swin_matches_upstream_losses_for_twenty_steps(sizes, dtype, tolerance):
    torch.manual_seed(0)
    upstream_model, mmwin_model = (
        state_dicts.build_model("mmdet", type=name, drop_path_rate=0, **sizes).to(dtype)
        for name in ("SwinTransformer", MMWIN_SWIN_TYPE)
    )
    upstream_model.init_weights()
    mmwin_model.load_state_dict(upstream_model.state_dict())
    expected, actual = (
        list(iter_training_losses(upstream_model, 20)),
        list(iter_training_losses(mmwin_model, 20)),
    )
    print(
        f"largest difference: {max(abs(a - b) for a, b in zip(actual, expected, strict=True)):.1e}"
    )
    assert expected[-1] < 0.95 * expected[0]
    assert actual == pytest.approx(expected, abs=tolerance)
    assert {choice.backend for choice in mmwin.choices(mmwin_model).values()} == {"banded"}

"""Small Swins and classifiers, with weights large enough that every term affects the output."""

import pytest
import torch
from mmengine.registry import MODELS, DefaultScope

from tests.reference.cases import noise, tensor_for

SWIN_ARGUMENTS = dict(
    embed_dims=8, depths=(2, 2, 2), num_heads=(1, 2, 4), strides=(4, 2, 2), window_size=4
)
MULTISCALE_SWIN_ARGUMENTS = dict(SWIN_ARGUMENTS, out_indices=(0, 1, 2))
IMAGES = noise("images", (2, 3, 64, 64))  # The last stage is one window, as at 224.


def build_model(scope, **cfg):
    if scope != "mmwin":
        pytest.importorskip(f"{scope}.models")
    with DefaultScope.overwrite_default_scope(scope):
        model = MODELS.build(cfg)
    model.eval()  # The upstream Swin's `eval` returns None, so it cannot be chained.
    return model


def build_swin(**overrides):
    return build_model(
        "mmwin", type="mmwin.SwinTransformer", **{**MULTISCALE_SWIN_ARGUMENTS, **overrides}
    )


def make_classifier_config(classes=5, **overrides):
    backbone = {**SWIN_ARGUMENTS, "out_indices": (2,), "pad_small_map": False, **overrides}
    return dict(
        type="ImageClassifier",
        backbone=dict(type="mmwin.SwinTransformer", **backbone),
        neck=dict(type="GlobalAveragePooling"),
        head=dict(
            type="LinearClsHead",
            num_classes=classes,
            in_channels=backbone["embed_dims"] * 2 ** backbone["out_indices"][-1],
        ),
    )


def build_classifier(classes=5, **overrides):
    return build_model("mmpretrain", **make_classifier_config(classes, **overrides))


def build_upstream_classifier():
    arch = dict(embed_dims=8, depths=[2, 2, 2], num_heads=[1, 2, 4])
    upstream_backbone = dict(
        type="SwinTransformer", arch=arch, img_size=64, window_size=4, out_indices=(2,)
    )
    return build_model("mmpretrain", **{**make_classifier_config(), "backbone": upstream_backbone})


def build_timm_swin(**overrides):
    timm = pytest.importorskip("timm")
    options = dict(img_size=64, embed_dim=8, depths=(2, 2, 2), num_heads=(1, 2, 4), window_size=4)
    return fill_parameters(
        timm.models.SwinTransformer(**{**options, "num_classes": 5, **overrides})
    )


def fill_parameters(model):
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.copy_(tensor_for(name, tuple(parameter.shape)))
    model.eval()
    return model


def save_checkpoint(contents, directory, name="weights.pth"):
    torch.save(contents, directory / name)
    return str(directory / name)


@torch.no_grad()
def assert_same_outputs(model, reference, images=IMAGES):
    torch.testing.assert_close(model(images), reference(images), rtol=1e-4, atol=2e-5)

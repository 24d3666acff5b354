"""Compare Swin with the backbones of mmdet and mmpretrain."""

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from mmdet.models.backbones import SwinTransformer as UpstreamSwin
from mmpretrain.models.backbones import SwinTransformer as ClassifierSwin

from mmwin import SwinTransformer
from mmwin.ops import use_backend
from tests.utils.block_comparison import (
    assert_results_close,
    compute_relative_error,
    randomize_parameters,
    run_forward_backward,
)

SMALL_ARGS = dict(embed_dims=16, depths=(2, 2, 2, 2), num_heads=(1, 2, 4, 8), drop_path_rate=0.0)
pytestmark = pytest.mark.usefixtures("small_chunks")


def build_model_pair(**arguments):
    upstream = randomize_parameters(UpstreamSwin(**SMALL_ARGS | arguments))
    model = SwinTransformer(**SMALL_ARGS | arguments)
    model.load_state_dict(upstream.state_dict())
    upstream.train()
    return model, upstream


@given(
    batch=st.integers(1, 3),
    height=st.integers(1, 130),
    width=st.integers(1, 130),
    backend=st.sampled_from(["banded", "sdpa", "reference"]),
)
@example(batch=1, height=112, width=224, backend="banded")
@example(batch=2, height=9, width=27, backend="banded")
def test_swin_matches_mmdet_at_any_size(batch, height, width, backend):
    model, upstream = build_model_pair()
    image = torch.randn(batch, 3, height, width, generator=torch.Generator().manual_seed(0))
    with use_backend(backend):
        assert_results_close(
            run_forward_backward(model, image), run_forward_backward(upstream, image)
        )


@pytest.mark.parametrize(
    "arguments",
    [
        dict(window_size=12, mlp_ratio=2),
        dict(qkv_bias=False, qk_scale=0.4, patch_norm=False),
        dict(patch_size=2, strides=(2, 2, 1, 3)),
        dict(use_abs_pos_embed=True, pretrain_img_size=(60, 76)),
        dict(act_cfg=dict(type="SiLU"), norm_cfg=dict(type="LN", eps=0.1)),
        dict(act_cfg=dict(type="GELU", approximate="tanh")),
        dict(frozen_stages=2, out_indices=(1, 3)),
        dict(drop_path_rate=0.6),
        dict(drop_path_rate=0.6, with_cp=True),
    ],
    ids=str,
)
def test_swin_arguments_match_mmdet(arguments):
    model, upstream = build_model_pair(**arguments)
    image = torch.randn(3, 3, 60, 76, generator=torch.Generator().manual_seed(0))
    assert_results_close(run_forward_backward(model, image), run_forward_backward(upstream, image))


def test_swin_small_maps_and_layer_depths_match_mmpretrain():
    arch = {key: list(SMALL_ARGS[key]) for key in ("depths", "num_heads")}
    upstream = randomize_parameters(ClassifierSwin(dict(arch, embed_dims=16), drop_path_rate=0.0))
    model = SwinTransformer(**SMALL_ARGS, out_indices=-1, pad_small_map=False)
    model.load_state_dict(upstream.state_dict())
    for width in (224, 300):
        image = torch.randn(1, 3, 224, width)
        assert compute_relative_error(model(image)[0], upstream(image)[0]) < 2e-5
    for name in ["head.fc.weight", *(f"backbone.{key}" for key in model.state_dict())]:
        assert model.get_layer_depth(name, "backbone.") == upstream.get_layer_depth(
            name, "backbone."
        )


def test_swin_without_shift_keeps_windows_independent():
    model = SwinTransformer(**SMALL_ARGS, out_indices=0, shift=False, relative_position_bias=False)
    image = torch.randn(1, 3, 56, 56, requires_grad=True)
    randomize_parameters(model)(image)[0][0, 0, :7, :7].sum().backward()
    has_gradient = image.grad[0, 0] != 0
    assert has_gradient[:28, :28].all() and has_gradient.sum() == 28 * 28
    assert not any("table" in key for key in model.state_dict())

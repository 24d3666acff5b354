"""The default path supports every kind of derivative that mmdet's Swin supports."""

import pytest
import torch
from mmdet.models.backbones import SwinTransformer as MMDetSwin

from mmwin import SwinTransformer
from mmwin.ops import use_backend
from tests.utils import reference_models
from tests.utils.backbones import (
    build_small_backbone,
    create_images,
    get_used_backends,
    parametrize_backbones,
)
from tests.utils.block_comparison import (
    DERIVATIVE_FUNCTIONS,
    compute_per_sample_gradients,
    compute_relative_error,
    find_custom_functions,
    randomize_parameters,
)

SMALL_SWIN_ARGS = dict(
    embed_dims=32, depths=(2, 1), num_heads=(1, 2), out_indices=(1,), drop_path_rate=0.0
)


@pytest.mark.parametrize("derivative", DERIVATIVE_FUNCTIONS)
@pytest.mark.parametrize(("image_size", "backend"), [(96, "auto"), (416, "auto"), (96, "sdpa")])
def test_swin_derivatives_match_mmdet(derivative, image_size, backend):
    reference, model = (
        randomize_parameters(MMDetSwin(**SMALL_SWIN_ARGS)),
        SwinTransformer(**SMALL_SWIN_ARGS),
    )
    model.load_state_dict(reference.state_dict())
    x = create_images(1, 3, image_size, image_size)
    with use_backend(backend):
        assert compute_relative_error(derivative(model, x), derivative(reference, x)) < 1e-4


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("derivative", DERIVATIVE_FUNCTIONS)
@pytest.mark.parametrize("name", ["cswin", "uformer"])
def test_cswin_and_uformer_derivatives_match_reference(name, derivative):
    if (
        name == "uformer"
        and derivative is compute_per_sample_gradients
        and torch.__version__ < "2.2"
    ):
        pytest.skip("with oneDNN, vmap in PyTorch < 2.2 is also wrong for the reference model")
    model, x = build_small_backbone(name), create_images(1, 3, 32, 48)
    reference = (reference_models.CSWin if name == "cswin" else reference_models.Uformer)(model)
    assert compute_relative_error(derivative(model, x), derivative(reference, x)) < 1e-4


@parametrize_backbones
@pytest.mark.parametrize("derivative", DERIVATIVE_FUNCTIONS[:3])
@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_checkpointing_with_drop_path_preserves_derivatives(name, derivative, backend):
    results = []
    for with_cp, backend_name in (True, backend), (False, "reference"):
        model = build_small_backbone(name, with_cp=with_cp, drop_path_rate=0.5)
        torch.manual_seed(0)
        with use_backend(backend_name):
            results.append(derivative(model, create_images(2, 3, 16, 32)))
    assert compute_relative_error(*results) < 1e-4


def test_shared_block_hvp_matches_reference():
    block, x = build_small_backbone("cswin").stages[0].blocks[0], create_images(1, 5, 6, 16)
    model = torch.nn.Sequential(block, block)
    with use_backend("reference"):
        expected = DERIVATIVE_FUNCTIONS[1](model, x)
    assert compute_relative_error(DERIVATIVE_FUNCTIONS[1](model, x), expected) < 1e-4


def test_fused_backward_reads_only_saved_tensors():
    model, x = build_small_backbone("cswin"), create_images().requires_grad_()
    expected = torch.autograd.grad(model(x)[1].square().sum(), x)[0]
    loss = model(x)[1].square().sum()
    for stage in model.stages:
        for block in stage.blocks:
            block.attn = block.ffn = block.norm1 = block.norm2 = None
    for retain in (True, False):
        assert torch.equal(torch.autograd.grad(loss, x, retain_graph=retain)[0], expected)


@parametrize_backbones
def test_reference_backend_uses_no_custom_autograd_function(name):
    model = build_small_backbone(name, with_cp=True)
    assert find_custom_functions(model(create_images())[0])
    with use_backend("reference"):
        assert not find_custom_functions(model(create_images())[-1])
    assert get_used_backends(model) == {"reference"}

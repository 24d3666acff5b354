"""The Triton backend: on a GPU if one is available, otherwise in Triton's interpreter."""

from dataclasses import replace

import pytest
import torch

from mmwin import CSWinTransformer, SwinTransformer, choices
from mmwin.engine.kernel_validation import TOLERANCES, compute_max_error
from mmwin.ops import use_backend
from tests.utils.backbones import get_used_backends, run_reference
from tests.utils.block_cases import BLOCK_CASES, build_stripe_block
from tests.utils.block_comparison import (
    assert_results_close,
    compute_relative_error,
    randomize_parameters,
    run_forward_backward,
)

pytest.importorskip("triton", minversion="3.4")

from triton.runtime.interpreter import interpreter_builder

from mmwin.ops.triton import launcher

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SMALL_BACKBONE_ARGS = dict(embed_dims=16, depths=(2, 1), num_heads=(2, 2), out_indices=(0, 1))


@pytest.fixture(autouse=True)
def fast_interpreter(monkeypatch):
    # Few programs, so that each one loops even on these small feature maps.
    monkeypatch.setattr(launcher, "TARGET_PROGRAM_COUNT", 3)
    # Overflow checks triple the interpreter's run time, and matter only in debug mode.
    options = replace(interpreter_builder.options, sanitize_overflow=False)
    monkeypatch.setattr(interpreter_builder, "options", options)


@pytest.mark.parametrize("name", BLOCK_CASES)
@pytest.mark.parametrize(
    ("dtype", "shape"),
    [(torch.float32, (2, 5, 9)), pytest.param(torch.float16, (1, 13, 11), marks=pytest.mark.slow)],
    ids=str,
)
def test_triton_block_matches_modules(name, dtype, shape):
    assert (
        compute_max_error(BLOCK_CASES[name](), shape, "triton", DEVICE, dtype)[1]
        < TOLERANCES[dtype]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backbone_class", "with_cp"), [(SwinTransformer, False), (CSWinTransformer, True)]
)
def test_triton_backbone_matches_modules(backbone_class, with_cp):
    model = randomize_parameters(
        backbone_class(**SMALL_BACKBONE_ARGS, drop_path_rate=0.4, with_cp=with_cp)
    ).to(DEVICE)
    image = torch.randn(3, 3, 12, 20).to(DEVICE)
    with torch.backends.cudnn.flags(allow_tf32=False):
        with use_backend("triton"):
            actual = run_forward_backward(model, image)
            assert get_used_backends(model) == {"triton"}
            torch.manual_seed(0)
            with torch.no_grad():
                assert compute_relative_error(model(image)[1], actual["output 1"]) < 1e-6
        assert_results_close(actual, run_reference(model, image))


def test_triton_backend_falls_back_for_unsupported_inputs():
    assert (
        compute_max_error(
            build_stripe_block(128, None), (1, 4, 4), "triton", DEVICE, torch.float32
        )[1]
        < 2e-5
    )
    block = BLOCK_CASES["window 7"]().double().to(DEVICE)
    with use_backend("triton"):
        block(torch.randn(1, 4, 4, 64).double().to(DEVICE))
    assert choices(block)[""].backend == "sdpa" and "float64" in choices(block)[""].reason

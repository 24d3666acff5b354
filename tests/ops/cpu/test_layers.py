"""Winograd and oneDNN in float32 against PyTorch's layers in float64."""

import pytest
import torch
from torch import nn

from mmwin import Conv2d
from mmwin.ops.cpu.layers import use_cpu_ops
from mmwin.ops.cpu.matmul import has_onednn
from tests.utils.block_comparison import (
    DERIVATIVE_FUNCTIONS,
    assert_results_close,
    compute_relative_error,
    find_custom_functions,
    run_forward_backward,
)

pytestmark = pytest.mark.usefixtures("fast_layers")


@pytest.mark.parametrize(
    ("shape", "memory_format"),
    [
        ((1, 256, 67, 101), torch.contiguous_format),
        ((37, 128, 14, 14), torch.channels_last),
        ((2, 128, 1, 1301), torch.contiguous_format),
    ],
    ids=str,
)
def test_winograd_matches_direct_convolution(shape, memory_format):
    torch.manual_seed(0)
    model, reference = (conv(shape[1], 136, 3, padding=1) for conv in (Conv2d, nn.Conv2d))
    reference.load_state_dict(model.state_dict())
    x = torch.randn(shape).relu().contiguous(memory_format=memory_format)
    actual = run_forward_backward(model, x)
    assert_results_close(
        actual, run_forward_backward(reference.double(), x.double()), tolerance=5e-6
    )
    assert actual["output 0"].is_contiguous(memory_format=memory_format)
    assert not torch.equal(actual["output 0"], reference.float()(x))  # so the fast path was taken


@pytest.mark.parametrize(
    "arguments", [dict(stride=2), dict(dilation=2), dict(groups=2), dict(padding_mode="reflect")]
)
def test_conv2d_matches_pytorch_for_unsupported_settings(arguments):
    model = Conv2d(256, 256, 3, padding=1, **arguments)
    reference = nn.Conv2d(256, 256, 3, padding=1, **arguments)
    reference.load_state_dict(model.state_dict())
    x = torch.randn(1, 256, 46, 46)
    assert compute_relative_error(model(x), reference(x)) < 2e-6


class CpuOpsSequential(nn.Sequential):
    def forward(self, x):
        with use_cpu_ops(x):
            return super().forward(x)


@pytest.mark.parametrize("derivative", DERIVATIVE_FUNCTIONS)
def test_cpu_ops_derivatives_match_float64(derivative):
    torch.manual_seed(0)
    model = CpuOpsSequential(nn.Conv2d(4, 6, 3, padding=1), nn.Tanh(), nn.Linear(9, 5))
    x = torch.randn(2, 4, 7, 9)
    assert len(find_custom_functions(model(x))) == 1 + has_onednn()
    actual = derivative(model, x)
    assert (
        compute_relative_error(actual, derivative(nn.Sequential(*model).double(), x.double()))
        < 2e-5
    )

"""The decode heads against mmseg's, in float64, where ReLU signs do not depend on rounding."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.registry import DefaultScope
from mmengine.structures import PixelData
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample

from mmwin import models
from mmwin.ops import use_backend
from mmwin.ops.cpu import upsampled_loss
from tests.utils.block_comparison import (
    DERIVATIVE_FUNCTIONS,
    assert_results_close,
    compute_outputs_and_gradients,
    compute_relative_error,
    find_custom_functions,
    randomize_parameters,
)

IN_CHANNELS = [4, 6, 8, 10]
HEAD_ARGUMENTS = {
    "UPerHead": dict(in_channels=IN_CHANNELS, in_index=[0, 1, 2, 3]),
    "FCNHead": dict(in_channels=8, in_index=2, num_convs=1),
    "FPNHead": dict(in_channels=IN_CHANNELS, in_index=[0, 1, 2, 3], feature_strides=[4, 8, 16, 32]),
}


@pytest.fixture(autouse=True)
def fast_paths_at_any_size(monkeypatch, fast_layers):
    monkeypatch.setattr(upsampled_loss, "CHUNK_ELEMENTS", 2000)


def build_head_pair(name, **arguments):
    arguments = (
        dict(HEAD_ARGUMENTS[name], channels=8, num_classes=5, norm_cfg=dict(type="BN")) | arguments
    )
    with DefaultScope.overwrite_default_scope("mmseg"):
        upstream, optimized = (
            MODELS.build(dict(arguments, type=t)) for t in (name, f"mmwin.{name}")
        )
    optimized.load_state_dict(randomize_parameters(upstream).state_dict())
    assert type(optimized) is getattr(models, name)
    return optimized.double(), upstream.double()


def run_head(head, height, width):
    """Return the logits, the loss, the accuracy and all gradients."""
    torch.manual_seed(0)
    sizes = [(-(-height // 2**i), -(-width // 2**i)) for i in range(2, 6)]
    feature_maps = [
        torch.randn(2, c, *size).double() for c, size in zip(IN_CHANNELS, sizes, strict=True)
    ]
    labels = torch.tensor([0, 1, 2, 3, 4, 255])[torch.randint(6, (2, 1, height, width))]
    samples = [SegDataSample(gt_sem_seg=PixelData(data=label)) for label in labels]
    leaves = {
        f"map {i}": feature_maps[i].requires_grad_() for i in torch.tensor(head.in_index).view(-1)
    }
    logits = head(inputs=feature_maps)
    losses = head.loss_by_feat(logits, samples)
    accuracy = losses.pop("acc_seg")
    assert accuracy.shape == (1,) and logits.is_contiguous()
    leaves |= dict(head.named_parameters())
    return compute_outputs_and_gradients([logits, *(1000 * v for v in losses.values())], leaves) | {
        "accuracy": accuracy
    }


@pytest.mark.parametrize("name", HEAD_ARGUMENTS)
@given(st.integers(1, 90), st.integers(1, 90), st.booleans())
def test_decode_head_matches_mmseg(name, height, width, align_corners):
    optimized, upstream = build_head_pair(name, align_corners=align_corners)
    assert_results_close(
        run_head(optimized, height, width),
        run_head(upstream, height, width),
        1e-6,
    )


@pytest.mark.parametrize(
    "arguments",
    [
        dict(norm_cfg=None),
        dict(norm_cfg=dict(type="GN", num_groups=2), act_cfg=dict(type="GELU")),
        dict(loss_decode=dict(type="CrossEntropyLoss", avg_non_ignore=True, loss_weight=0.4)),
        dict(loss_decode=[dict(type="CrossEntropyLoss"), dict(type="DiceLoss")]),
        dict(sampler=dict(type="OHEMPixelSampler", min_kept=100)),
    ],
    ids=str,
)
def test_uper_head_matches_mmseg_with_other_settings(arguments):
    optimized, upstream = build_head_pair("UPerHead", **arguments)
    assert_results_close(
        run_head(optimized, 37, 50),
        run_head(upstream, 37, 50),
        1e-6,
    )


def test_accuracy_counts_one_class_for_tied_logits():
    head, labels = build_head_pair("FCNHead")[0], torch.arange(100).view(1, 10, 10) % 5
    samples = [SegDataSample(gt_sem_seg=PixelData(data=labels))]
    assert head.loss_by_feat(torch.zeros(1, 5, 3, 3), samples)["acc_seg"] == pytest.approx(20)


class HeadLoss(torch.nn.Module):
    """Computes a head's loss from the finest feature map."""

    def __init__(self, head):
        super().__init__()
        self.head = head.eval()

    def forward(self, x):
        feature_maps = [x[:, :width, :: 2**i, :: 2**i] for i, width in enumerate(IN_CHANNELS)]
        labels = torch.arange(30 * 41).view(1, 30, 41) % 5
        samples = [SegDataSample(gt_sem_seg=PixelData(data=labels))]
        return self.head.loss_by_feat(self.head(feature_maps), samples)["loss_ce"].expand(1, 2)


@pytest.mark.parametrize("derivative", DERIVATIVE_FUNCTIONS)
def test_uper_head_derivatives_match_mmseg(derivative):
    x = torch.randn(1, 10, 9, 11, generator=torch.Generator().manual_seed(0)).double()
    assert (
        compute_relative_error(
            *(derivative(HeadLoss(head), x) for head in build_head_pair("UPerHead"))
        )
        < 1e-6
    )


def test_reference_backend_uses_no_custom_function():
    loss, x = HeadLoss(build_head_pair("UPerHead")[0]), torch.randn(1, 10, 9, 11).double()
    assert len(find_custom_functions(loss(x))) == 3
    with use_backend("reference"):
        assert not find_custom_functions(loss(x))


@pytest.mark.parametrize(
    "name", ["fpn_bottleneck", "fpn_bottleneck.conv", "conv_seg", "loss_decode"]
)
def test_uper_head_runs_forward_hooks(name):
    optimized, upstream = build_head_pair("UPerHead")
    for head in (optimized, upstream):
        head.get_submodule(name).register_forward_hook(lambda _, __, out: out / 2)
    assert_results_close(
        run_head(optimized, 37, 50),
        run_head(upstream, 37, 50),
        1e-6,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_uper_head_is_accurate_in_lower_precision(dtype):
    optimized, upstream = build_head_pair("UPerHead")
    feature_maps = [torch.randn(1, c, 33 // 2**i, 47 // 2**i) for i, c in enumerate(IN_CHANNELS)]
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        logits = optimized.float().eval()(feature_maps)
    assert logits.dtype == dtype
    expected = upstream.eval()([x.double() for x in feature_maps])
    assert compute_relative_error(logits, expected) < (2e-5 if dtype == torch.float32 else 3e-2)

"""The fallback operators match compiled mmcv, if installed, and their definitions."""

import importlib
from pathlib import Path

import mmcv
import pytest
import torch
from mmcv import ops

from mmwin.compat import operators
from mmwin.errors import MmwinError

HAS_COMPILED_MMCV = importlib.import_module("mmcv._ext") is not operators
WRAPPER_MODULES = "nms", "roi_align", "focal_loss", "multi_scale_deform_attn"
WRAPPER_MODULES += "deform_conv", "modulated_deform_conv"
needs_compiled = pytest.mark.skipif(
    not HAS_COMPILED_MMCV, reason="needs a compiled mmcv: make test-stacks"
)


@pytest.fixture
def call_with_fallback_ops(monkeypatch):
    """Call a function with mmcv's wrappers using the fallback operators, on any stack."""

    def call(function, *args):
        with monkeypatch.context() as patch:
            for name in WRAPPER_MODULES:
                patch.setattr(importlib.import_module(f"mmcv.ops.{name}"), "ext_module", operators)
            return function(*args)

    return call


def make_random_boxes(count):
    torch.manual_seed(0)
    corner = torch.rand(count, 2) * 50 - 5
    return torch.cat([corner, corner + torch.rand(count, 2) * 30], 1), torch.rand(count)


def compute_output_and_gradients(function, *inputs):
    inputs = [tensor.clone().requires_grad_() for tensor in inputs]
    output = function(*inputs)
    weights = torch.linspace(-1, 2, output.numel()).view_as(output)
    return output, *torch.autograd.grad(output, inputs, weights)


@needs_compiled
@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("method", [None, "naive", "linear", "gaussian"])
@pytest.mark.parametrize("count", [0, 1, 300])
def test_nms_matches_compiled_mmcv(call_with_fallback_ops, offset, method, count):
    def suppress():
        if method is None:
            return ops.nms(*make_random_boxes(count), 0.4, offset)
        return ops.soft_nms(*make_random_boxes(count), 0.4, 0.5, 0.05, method, offset)

    torch.testing.assert_close(call_with_fallback_ops(suppress), suppress())


@needs_compiled
@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_roi_align_matches_compiled_mmcv(call_with_fallback_ops, aligned, sampling_ratio):
    boxes, scores = make_random_boxes(40)
    rois = torch.cat([scores.round()[:, None], boxes], 1)
    layer = ops.RoIAlign((7, 5), 0.25, sampling_ratio, "avg", aligned)
    arguments = (lambda features: layer(features, rois), torch.randn(2, 3, 15, 17))
    torch.testing.assert_close(
        call_with_fallback_ops(compute_output_and_gradients, *arguments),
        compute_output_and_gradients(*arguments),
    )


def test_nms_keeps_highest_scoring_overlapping_box(call_with_fallback_ops):
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 8], [20, 20, 30, 30]])
    scores = torch.tensor([0.5, 0.9, 0.7])
    assert call_with_fallback_ops(ops.nms, boxes, scores, 0.5)[1].tolist() == [1, 2]
    detections, order = call_with_fallback_ops(ops.soft_nms, boxes, scores, 0.5)
    assert order.tolist() == [1, 2, 0]
    assert detections[:, 4].tolist() == pytest.approx([0.9, 0.7, 0.5 * (1 - 0.8)])


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_roi_align_equals_average_pooling_on_aligned_grid(call_with_fallback_ops, memory_format):
    features = torch.randn(1, 3, 8, 8).contiguous(memory_format=memory_format)
    rois = torch.tensor([[0.0, 0, 0, 8, 8]])
    actual = call_with_fallback_ops(
        compute_output_and_gradients, lambda x: ops.RoIAlign(4, sampling_ratio=2)(x, rois), features
    )
    torch.testing.assert_close(
        actual, compute_output_and_gradients(torch.nn.AvgPool2d(2), features)
    )


def test_focal_loss_matches_mmdets_python_version(call_with_fallback_ops):
    """Compiled mmcv has this operator and the next on GPUs only."""
    losses = pytest.importorskip("mmdet.models.losses.focal_loss")
    torch.manual_seed(0)
    logits, labels = torch.randn(30, 4) * 3, torch.randint(5, (30,))
    one_hot = torch.nn.functional.one_hot(labels, 5)[:, :4]
    actual = call_with_fallback_ops(
        compute_output_and_gradients, lambda x: losses.sigmoid_focal_loss(x, labels), logits
    )
    expected = compute_output_and_gradients(
        lambda x: losses.py_sigmoid_focal_loss(x, one_hot), logits
    )
    torch.testing.assert_close(actual, expected)


def test_deformable_attention_matches_mmcvs_python_version(call_with_fallback_ops):
    attention = importlib.import_module("mmcv.ops.multi_scale_deform_attn")
    torch.manual_seed(0)
    shapes, starts = torch.tensor([[4, 5], [2, 3]]), torch.tensor([0, 20])
    inputs = torch.randn(2, 26, 2, 4), torch.rand(2, 7, 2, 2, 3, 2), torch.rand(2, 7, 2, 2, 3)

    def operator(value, *sampling):
        apply = attention.MultiScaleDeformableAttnFunction.apply
        return apply(value, shapes, starts, *sampling, 64)

    def reference(value, *sampling):
        return attention.multi_scale_deformable_attn_pytorch(value, shapes, *sampling)

    actual = call_with_fallback_ops(compute_output_and_gradients, operator, *inputs)
    torch.testing.assert_close(actual, compute_output_and_gradients(reference, *inputs))


def test_unsupported_operator_raises_with_its_name():
    operator = operators.carafe_forward
    with pytest.raises(MmwinError, match="carafe_forward needs a compiled mmcv"):
        operator()


def test_missing_operators_patch_keeps_compiled_mmcv():
    assert any(Path(mmcv.__file__).parent.glob("_ext*")) == HAS_COMPILED_MMCV


def make_deformable_case(variant, side=5):
    """Return a strided, grouped deformable convolution of `variant`, and its inputs."""
    torch.manual_seed(0)
    x, weight = torch.randn(2, 4, 9, 9), torch.randn(6, 2, 3, 3)
    offset, mask = torch.randn(2, 18, side, side), torch.rand(2, 9, side, side)
    if variant == "v1":
        return lambda x, o, w: ops.deform_conv2d(x, o, w, 2, 1, 1, 2), x, offset, weight
    bias = [torch.randn(6)] * (variant == "biased")

    def modulated(x, offset, mask, weight, bias=None):
        return ops.modulated_deform_conv2d(x, offset, mask, weight, bias, 2, 1, 1, 2)

    return modulated, x, offset, mask, weight, *bias


@needs_compiled
@pytest.mark.parametrize(("variant", "side"), [("v1", 5), ("biased", 5), ("modulated", 9)])
def test_deformable_convolution_matches_mmcv(call_with_fallback_ops, variant, side):
    call = make_deformable_case(variant, side)
    torch.testing.assert_close(
        call_with_fallback_ops(compute_output_and_gradients, *call),
        compute_output_and_gradients(*call),
        atol=1e-4,
        rtol=1e-4,
    )


@pytest.mark.parametrize("variant", ["v1", "biased"])
def test_deformable_convolution_equals_shifted_convolution_for_integer_offset(
    call_with_fallback_ops, variant
):
    function, x, offset, *other_inputs = make_deformable_case(variant)
    offset = torch.tensor([0.0, 2.0]).repeat(9)[:, None, None].expand_as(offset).contiguous()
    masks, weights = (
        ([], other_inputs)
        if variant == "v1"
        else ([torch.ones_like(other_inputs[0])], other_inputs[1:])
    )

    def convolve_shifted(x, *weights):
        padded = torch.nn.functional.pad(x, (-1, 3, 1, 1))
        return torch.nn.functional.conv2d(padded, *weights, stride=2, groups=2)

    actual = call_with_fallback_ops(
        compute_output_and_gradients, lambda x, *w: function(x, offset, *masks, *w), x, *weights
    )
    torch.testing.assert_close(
        actual, compute_output_and_gradients(convolve_shifted, x, *weights), atol=1e-4, rtol=1e-4
    )


def test_deformable_convolution_trains_upstream_dyhead():
    from mmdet.registry import MODELS
    from mmengine.registry import DefaultScope

    from mmwin.compat.config_bases import get_config_directory
    from mmwin.config import load_config
    from tests.utils import tiny_models

    cfg = load_config(
        get_config_directory("mmdet") / "dyhead/atss_swin-l-p4-w12_fpn_dyhead_ms-2x_coco.py"
    )
    small_backbone = dict(embed_dims=6, depths=(1,) * 4, num_heads=(1,) * 4, init_cfg=None)
    cfg.model.backbone.update(small_backbone, type="mmwin.SwinTransformer")
    cfg.model.neck[0].in_channels, cfg.model.neck[1].num_blocks = [12, 24, 48], 1
    with DefaultScope.overwrite_default_scope("mmdet"):
        model = MODELS.build(cfg.model)
    losses = model(**model.data_preprocessor(tiny_models.create_batch(cfg), True), mode="loss")
    model.parse_losses(losses)[0].backward()
    offsets = model.neck[1].dyhead_blocks[0].spatial_conv_offset.weight.grad
    assert offsets.isfinite().all() and offsets.any()

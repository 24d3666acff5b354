"""Detectors with mmwin's neck and heads against mmdet's, with the same weights and samples."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks
from mmengine.structures import InstanceData
from torchvision.ops import roi_align as vision_roi_align

from mmwin import accelerate
from mmwin.ops import use_backend
from mmwin.ops.cpu import roi_align
from tests.utils.block_comparison import (
    assert_results_close,
    compute_outputs_and_gradients,
    compute_relative_error,
    find_custom_functions,
)
from tests.utils.rcnn_models import CONFIG_NAMES, build_model_pair, share_samples

pytestmark = pytest.mark.usefixtures("fast_layers")
IMAGE_SIZE = 96, 160


@pytest.fixture(autouse=True)
def shared_samples():
    with share_samples():
        yield


def create_batch(dtype):
    generator = torch.Generator().manual_seed(0)
    meta = dict.fromkeys(["img_shape", "ori_shape", "pad_shape", "batch_input_shape"], IMAGE_SIZE)
    boxes = torch.tensor([[0, 0, 40, 30], [50, 20, 159, 95], [70, 50, 95, 90.0]], dtype=dtype)
    samples = []
    for count in (3, 0, 1):
        masks = BitmapMasks(
            (torch.rand(count, *IMAGE_SIZE, generator=generator) > 0.5).byte().numpy(), *IMAGE_SIZE
        )
        gt_instances = InstanceData(bboxes=boxes[:count], labels=torch.arange(count), masks=masks)
        samples.append(
            DetDataSample(metainfo=dict(meta, scale_factor=(1, 1)), gt_instances=gt_instances)
        )
    return torch.randn(3, 3, *IMAGE_SIZE, generator=generator).to(dtype), samples


def compute_losses(model, dtype=torch.float64):
    """In float64, the sign of a ReLU's input does not depend on rounding."""
    torch.manual_seed(0)
    losses = model.to(dtype)(*create_batch(dtype), mode="loss")
    return {key: sum(value) if isinstance(value, list) else value for key, value in losses.items()}


def compute_losses_and_gradients(model, dtype=torch.float64):
    return compute_outputs_and_gradients(
        [v for k, v in compute_losses(model, dtype).items() if "loss" in k],
        dict(model.named_parameters()),
    )


@pytest.mark.parametrize("name", CONFIG_NAMES)
def test_detector_losses_and_gradients_match_mmdet(name):
    optimized, upstream = build_model_pair(name)
    assert_results_close(
        compute_losses_and_gradients(optimized), compute_losses_and_gradients(upstream)
    )


@pytest.mark.parametrize("name", CONFIG_NAMES)
def test_detector_predictions_match_mmdet(name):
    with torch.no_grad():
        predictions = [
            model.eval()(*create_batch(torch.float32), mode="predict")
            for model in build_model_pair(name)
        ]
    for optimized, upstream in (
        (a.pred_instances, b.pred_instances) for a, b in zip(*predictions, strict=True)
    ):
        assert len(optimized) == 8 and torch.equal(optimized.labels, upstream.labels)
        assert (
            max(
                compute_relative_error(optimized.bboxes, upstream.bboxes),
                compute_relative_error(optimized.scores, upstream.scores),
            )
            < 2e-5
        )
        assert "masks" not in upstream or (optimized.masks != upstream.masks).sum() <= 1


@pytest.mark.parametrize(
    "rpn",
    [
        dict(num_convs=2),
        dict(loss_cls=dict(type="CrossEntropyLoss", use_sigmoid=False)),
        dict(loss_bbox=dict(type="GIoULoss"), reg_decoded_bbox=True),
    ],
    ids=str,
)
def test_rpn_head_matches_mmdet_with_other_settings(rpn):
    dtype = torch.float32 if "reg_decoded_bbox" in rpn else torch.float64  # mmdet's limit
    assert_results_close(
        *(
            compute_losses_and_gradients(model, dtype)
            for model in build_model_pair(CONFIG_NAMES[2], **rpn)
        )
    )


@pytest.mark.parametrize("layer", ["rpn_head.rpn_conv", "roi_head.bbox_roi_extractor.roi_layers.0"])
def test_detector_runs_forward_hooks(layer):
    optimized, upstream = build_model_pair(CONFIG_NAMES[2])
    for model in (optimized, upstream):
        model.get_submodule(layer).register_forward_hook(lambda _, __, out: out / 2)
    assert_results_close(
        compute_losses_and_gradients(optimized), compute_losses_and_gradients(upstream)
    )


def test_rpn_head_uses_sparse_loss():
    optimized, _ = build_model_pair(CONFIG_NAMES[2])
    feature_maps, (_, samples) = [torch.zeros(3, 16, 2, 2)] * 5, create_batch(torch.float32)
    assert optimized.rpn_head._can_use_sparse_loss(feature_maps, samples)


def test_accelerate_converts_upstream_heads_but_not_subclasses():
    optimized, upstream = build_model_pair(CONFIG_NAMES[0])
    upstream = copy.deepcopy(upstream)
    upstream.neck.__class__ = subclass = type("OwnNeck", (type(upstream.neck),), {})
    optimized.neck.__class__ = subclass
    optimized.__class__ = type(upstream)  # Only a detector with all of mmwin's heads is converted.
    assert [*map(type, accelerate(upstream).modules())] == [*map(type, optimized.modules())]


def test_backbone_outputs_are_channels_last_only_within_the_detector():
    (model, _), (images, _) = build_model_pair(CONFIG_NAMES[2]), create_batch(torch.float32)
    neck_inputs = []
    model.neck.register_forward_pre_hook(lambda _, inputs: neck_inputs.extend(inputs[0]))
    feature_maps = [*model.extract_feat(images), *neck_inputs]
    assert [x.stride(1) for x in feature_maps] == [1] * 9
    assert all(x.is_contiguous() for x in model.backbone(images))


def test_reference_backend_uses_only_mmcv_custom_functions():
    optimized, upstream = build_model_pair(CONFIG_NAMES[0])
    fast_functions = find_custom_functions(sum(compute_losses(optimized).values()))
    with use_backend("reference"):
        functions = [
            find_custom_functions(sum(compute_losses(model).values()))
            for model in (optimized, upstream)
        ]
    assert functions[0] == functions[1] and not fast_functions & functions[0]


coordinate = st.one_of(st.floats(-30, 150, width=32), st.floats(-3000, 3000, width=32))
side = st.one_of(st.sampled_from([0, 0.125, 8]), st.floats(0, 100, width=32), st.floats(0, 5000))


@settings(max_examples=60)
@given(
    boxes=st.lists(st.tuples(st.integers(0, 1), coordinate, coordinate, side, side), max_size=6),
    size=st.tuples(st.integers(1, 30), st.integers(1, 30)),
    output=st.sampled_from([(7, 7), (14, 14), (1, 3)]),
    ratio=st.sampled_from([0, 0, 1, 2]),
    aligned=st.booleans(),
)
def test_roi_align_matches_torchvision(boxes, size, output, ratio, aligned):
    rois = torch.tensor(boxes, dtype=torch.float64).view(-1, 5)
    rois[:, 3:] += rois[:, 1:3]
    x = torch.randn(2, 3, *size, generator=torch.Generator().manual_seed(0)).double()
    pooling = roi_align.RoIAlignConfig(output, 0.25, ratio, aligned)
    optimized = roi_align.roi_align([x.requires_grad_()], rois, torch.zeros(len(rois)), [pooling])
    expected = compute_outputs_and_gradients(vision_roi_align(x, rois, *pooling), dict(x=x))
    torch.testing.assert_close(
        compute_outputs_and_gradients(optimized, dict(x=x)), expected, rtol=0, atol=1e-10
    )


def test_roi_align_splits_many_large_boxes_into_bounded_chunks():
    rois = torch.tensor([0, 0, 0, 400, 240.0]).repeat(10_000, 1)
    pooling = roi_align.RoIAlignConfig((7, 7), 0.125, 0, True)
    gathers = roi_align._iter_gathers(rois, torch.Size([1, 8, 100, 168]), pooling)
    sizes = [(len(gather.index), len(boxes)) for gather, boxes in gathers]
    assert sum(boxes for _, boxes in sizes) == 10_000
    assert max(terms for terms, _ in sizes) <= 2 * roi_align.MAX_TERMS < sum(t for t, _ in sizes)

"""The batched assigner, sampler, proposals and losses against mmdet's code for single images."""

import copy
from collections import Counter
from functools import cache
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mmdet.models import task_modules
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks, PolygonMasks
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData

from mmwin.config import load_config
from mmwin.engine.hooks.float32_boxes_hook import Float32BoxesHook
from mmwin.models.task_modules import assigners, batched_assignment, batched_sampling
from mmwin.ops import use_backend
from tests.utils.block_comparison import assert_results_close, compute_outputs_and_gradients
from tests.utils.rcnn_models import CONFIG_NAMES, build_model_pair, share_samples
from tests.utils.upstream_configs import to_upstream_config

MASK_RCNN, CASCADE_RCNN, FASTER_RCNN = CONFIG_NAMES
ASSIGNER_CLASSES = task_modules.MaxIoUAssigner, assigners.MaxIoUAssigner


def create_boxes(rng, count, height, width):
    """Integer corners make equal overlaps common."""
    top_left = rng.integers(0, [width - 8, height - 8], (count, 2))
    bottom_right = np.minimum(top_left + rng.integers(6, 64, (count, 2)), [width, height])
    return torch.tensor(np.hstack([top_left, bottom_right]), dtype=torch.float64)


def create_sample(rng, object_count, region_count, size):
    padded_size = tuple(-(-side // 32) * 32 for side in size)
    return DetDataSample(
        metainfo=dict(img_shape=size, pad_shape=padded_size),
        gt_instances=InstanceData(
            bboxes=create_boxes(rng, object_count, *size),
            labels=torch.tensor(rng.integers(0, 80, object_count)),
            masks=BitmapMasks(rng.integers(0, 2, (object_count, *size), np.uint8), *size),
        ),
        ignored_instances=InstanceData(bboxes=create_boxes(rng, region_count, *size)),
    )


def create_batch(images, seed=0):
    rng = np.random.default_rng(seed)
    samples = [create_sample(rng, *image) for image in images]
    size = np.max([sample.pad_shape for sample in samples], 0)
    return torch.tensor(rng.normal(size=(len(samples), 3, *size))), samples


@cache
def build_cached_pair(name):
    pair = build_model_pair(name)
    pair[0].backbone.eval()  # no drop path
    return [model.double() for model in pair]


def copy_model_pair(name):
    """Return models whose samplers draw fewer boxes than there are candidates."""
    pair = copy.deepcopy(build_cached_pair(name))
    for model in pair:
        model.rpn_head.sampler.num = 32
        for sampler in to_list(model.roi_head.bbox_sampler):
            sampler.num = 24
    return pair


def to_list(value):
    return value if isinstance(value, list) else [value]


def compute_results(model, batch):
    """Return the losses, the accuracies, all gradients and batch norm's statistics."""
    losses = model(*copy.deepcopy(batch), mode="loss")
    losses = {key: sum(to_list(value)) for key, value in losses.items()}
    results = compute_outputs_and_gradients(
        [value for key, value in losses.items() if "loss" in key], dict(model.named_parameters())
    )
    return results | losses | dict(model.named_buffers())


def assert_pair_matches(pair, batch, upstream_batch=None, sampler_call_count=None):
    optimized, upstream = pair
    with share_samples() as calls:
        actual = compute_results(optimized, batch)
        assert_results_close(actual, compute_results(upstream, upstream_batch or batch))
    if sampler_call_count is None:
        sampler_call_count = 1 + len(to_list(optimized.roi_head.bbox_sampler))
    assert len(calls) == sampler_call_count


side = st.integers(48, 128)
image_specs = st.lists(
    st.tuples(st.sampled_from([0, 1, 3, 40]), st.sampled_from([0, 0, 2]), st.tuples(side, side)),
    min_size=1,
    max_size=3,
)


@pytest.mark.slow
@pytest.mark.parametrize("name", CONFIG_NAMES)
@settings(max_examples=5)
@example(images=[(0, 0, (64, 64))], assigner_class=ASSIGNER_CLASSES[0], seed=0)
@example(images=[(40, 2, (70, 120)), (0, 2, (100, 50))], assigner_class=ASSIGNER_CLASSES[0], seed=1)
@example(images=[(0, 2, (50, 90)), (40, 2, (96, 64))], assigner_class=ASSIGNER_CLASSES[1], seed=2)
@given(
    images=image_specs, assigner_class=st.sampled_from(ASSIGNER_CLASSES), seed=st.integers(0, 99)
)
def test_detector_matches_mmdet_on_random_batches(name, images, assigner_class, seed):
    pair = copy_model_pair(name)
    for model in pair:
        for assigner in (model.rpn_head.assigner, *to_list(model.roi_head.bbox_assigner)):
            assigner.__class__, assigner.ignore_iof_thr = assigner_class, 0.5
    assert_pair_matches(pair, create_batch(images, seed))


def shrink_sizes(node, is_size=False):
    """Divide the image sizes of a pipeline by 8."""
    if isinstance(node, dict):
        return {k: shrink_sizes(v, k in ("scale", "scales", "crop_size")) for k, v in node.items()}
    if isinstance(node, list | tuple):
        return type(node)(shrink_sizes(item, is_size) for item in node)
    return node // 8 if is_size else node


def load_batch(model, pipeline, seed):
    rng, items = np.random.default_rng(seed), []
    with DefaultScope.overwrite_default_scope("mmdet"):
        transform = Compose(pipeline[1:])  # The images are in memory.
    np.random.seed(seed)
    for size in ((60, 80), (90, 50), (64, 64)):
        instances = [
            dict(
                bbox=[x1, y1, x2, y2], mask=[[x1, y1, x2, y1, x1, y2]], bbox_label=i, ignore_flag=0
            )
            for i, (x1, y1, x2, y2) in enumerate(create_boxes(rng, 5, *size).tolist())
        ]
        image = rng.integers(0, 256, (*size, 3), np.uint8)
        items.append(
            transform(dict(img=image, img_shape=size, ori_shape=size, instances=instances))
        )
    batch = model.data_preprocessor(pseudo_collate(items), True)
    for sample in batch["data_samples"]:
        sample.gt_instances.bboxes = sample.gt_instances.bboxes.double()
    return batch["inputs"].double(), batch["data_samples"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["mask_rcnn_swin_t_coco", "mask_rcnn_swin_t_3x_coco", "htc_swin_b_22k_6x_coco"]
)
def test_detector_matches_mmdet_after_shipped_augmentations(name):
    pipeline = shrink_sizes(load_config(name).train_dataloader.dataset.pipeline)
    pipeline[1].pop("with_seg", None)
    pair = copy_model_pair(MASK_RCNN)
    batches = load_batch(pair[0], pipeline, 0), load_batch(pair[1], to_upstream_config(pipeline), 0)
    assert_pair_matches(pair, *batches)


def set_attribute(model, path, value):
    *parents, name = path.split(".")
    for parent in parents:
        model = getattr(model, parent)
    setattr(model, name, value)


@pytest.mark.parametrize(
    ("attributes", "sampler_call_count"),
    [
        (
            {
                "rpn_head.train_cfg.pos_weight": 3,
                "rpn_head.train_cfg.allowed_border": 4,
                "rpn_head.sampler.neg_pos_ub": 1.5,
                "rpn_head.loss_cls.loss_weight": 2,
                "rpn_head.bbox_coder.means": (0.1, 0, 0.2, 0),
                "train_cfg.rpn_proposal.min_bbox_size": 20,
                "roi_head.train_cfg.pos_weight": 2,
                "roi_head.train_cfg.soft_mask_target": True,
                "roi_head.bbox_sampler.neg_pos_ub": 2,
                "roi_head.bbox_roi_extractor.finest_scale": 10,
            },
            2,
        ),
        ({"roi_head.bbox_sampler.add_gt_as_proposals": False}, 2),
        ({"train_cfg.rpn_proposal.min_bbox_size": 999}, 2),
        ({"rpn_head.assigner.gt_max_assign_all": False}, 1),
        ({"roi_head.bbox_assigner.neg_iou_thr": (0.1, 0.5)}, 1),
        ({"roi_head.bbox_head.bbox_coder.add_ctr_clamp": True}, 1),
    ],
    ids=["weights", "no_gt", "no_proposals", "single_match", "iou_range", "clamp"],
)
def test_detector_matches_mmdet_with_other_settings(attributes, sampler_call_count):
    pair = copy_model_pair(MASK_RCNN)
    for model in pair:
        for path, value in attributes.items():
            set_attribute(model, path, value)
    batch = create_batch([(6, 0, (64, 90)), (0, 0, (50, 64))])
    assert_pair_matches(pair, batch, sampler_call_count=sampler_call_count)


def test_roi_head_runs_mmdet_for_polygons_and_patched_methods():
    model, _ = copy_model_pair(MASK_RCNN)
    images, [sample] = create_batch([(1, 0, (64, 64))])
    head = model.roi_head.bbox_head
    with share_samples(), mock.patch.object(head, "loss", return_value=dict(loss_own=1)):
        assert model(images, [sample], mode="loss")["loss_own"] == 1
    sample.gt_instances.masks = PolygonMasks([[np.array([0, 0, 60, 0, 0, 60.0])]], 64, 64)
    with share_samples() as calls:
        assert model(images, [sample], mode="loss")["loss_mask"] > 0
    assert len(calls) == 1


def test_rpn_head_rejects_an_image_without_anchors():
    model, _ = copy_model_pair(CASCADE_RCNN)  # Its anchors must lie inside the image.
    with pytest.raises(ValueError, match="no valid anchor"):
        model(*create_batch([(1, 0, (64, 64)), (1, 0, (20, 64))]), mode="loss")


def test_detector_matches_mmdet_with_the_roi_align_of_gpus():
    pair = copy_model_pair(MASK_RCNN)
    for model in pair:
        model.roi_head.bbox_roi_extractor.finest_scale = 7  # Uses all levels.
        model.roi_head.mask_roi_extractor.finest_scale = 14
        model.roi_head.mask_roi_extractor.roi_layers[0].sampling_ratio = 2
    with use_backend("sdpa"):
        assert_pair_matches(pair, create_batch([(6, 0, (64, 90)), (2, 0, (50, 64))]))


@pytest.mark.parametrize("object_count", [0, 3])
def test_detector_under_autocast_is_batched_and_gives_every_gradient(object_count):
    model = copy_model_pair(MASK_RCNN)[0].float()
    Float32BoxesHook().before_run(mock.Mock(model=model))
    images, [sample] = create_batch([(object_count, 0, (64, 64))])
    sample.gt_instances.bboxes = sample.gt_instances.bboxes.float()
    with share_samples() as calls, torch.autocast("cpu", torch.bfloat16):
        loss, _ = model.parse_losses(model(images.float(), [sample], mode="loss"))
    loss.backward()
    assert [priors.dtype for priors in calls] == [torch.float32] * 2
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@settings(max_examples=40)
@given(
    images=image_specs,
    assigner_class=st.sampled_from(ASSIGNER_CLASSES),
    options=st.fixed_dictionaries(
        dict(
            pos_iou_thr=st.sampled_from([0.25, 0.5]),
            neg_iou_thr=st.sampled_from([0.1, 0.5]),
            min_pos_iou=st.sampled_from([0.05, 0.5]),
            ignore_iof_thr=st.sampled_from([-1, 0.25, 0.5]),
            ignore_wrt_candidates=st.booleans(),
            match_low_quality=st.booleans(),
        )
    ),
    max_overlaps=st.sampled_from([1, 700, 10**6]),
    seed=st.integers(0, 99),
)
def test_assign_batch_matches_the_assigner(images, assigner_class, options, max_overlaps, seed):
    rng = np.random.default_rng(seed)
    samples = [create_sample(rng, *image[:2], (48, 48)) for image in images]
    priors = torch.stack([create_boxes(rng, 100, 48, 48) for _ in images])
    is_excluded = torch.tensor(rng.random(priors.shape[:2]) < 0.2)
    with DefaultScope.overwrite_default_scope("mmdet"):
        assigner = assigner_class(**options)
    objects = batched_assignment.PaddedBoxes.from_list([s.gt_instances.bboxes for s in samples])
    assert batched_assignment.can_assign_batch(assigner, samples)
    with mock.patch.object(batched_assignment, "MAX_CPU_OVERLAPS", max_overlaps):
        assigned = batched_assignment.assign_batch(assigner, priors, is_excluded, objects, samples)
    assert (assigned[is_excluded] == -1).all()
    for row, boxes, is_kept, sample in zip(assigned, priors, ~is_excluded, samples, strict=True):
        expected = assigner.assign(
            InstanceData(priors=boxes[is_kept]), sample.gt_instances, sample.ignored_instances
        )
        assert torch.equal(row[is_kept], expected.gt_inds)


@pytest.mark.parametrize(
    ("gt_inds", "neg_pos_ub", "subset_count"),
    [([1, 0, 2, -1, 0, 1, 0, 0], -1, 3 * 6), ([0, 1, 0, -1, 0, 0, 0], 2.5, 10), ([0, -1], -1, 1)],
)
def test_sample_batch_has_the_distribution_of_mmdet(gt_inds, neg_pos_ub, subset_count):
    sampler = task_modules.RandomSampler(4, 0.5, neg_pos_ub, add_gt_as_proposals=False)
    gt_inds, priors, draw_count = torch.tensor(gt_inds), torch.zeros(len(gt_inds), 4), 900
    torch.manual_seed(0)
    sampled = batched_sampling.sample_batch(
        sampler, priors.expand(draw_count, -1, -1), gt_inds.expand(draw_count, -1)
    )
    assert torch.equal(sampled.is_positive, sampled.is_used & (gt_inds[sampled.indices] > 0))
    rows = zip(sampled.indices, sampled.is_used, strict=True)
    actual = Counter(frozenset(indices[is_used].tolist()) for indices, is_used in rows)

    expected = Counter()
    assignment = task_modules.AssignResult(2, gt_inds, None, gt_inds)
    instances = InstanceData(priors=priors), InstanceData(bboxes=priors, labels=gt_inds)
    for _ in range(draw_count):
        result = sampler.sample(assignment, *instances)
        expected[frozenset(result.pos_inds.tolist() + result.neg_inds.tolist())] += 1
    assert actual.keys() == expected.keys() and len(actual) == subset_count
    chi_square = sum((actual[k] - expected[k]) ** 2 / (actual[k] + expected[k]) for k in actual)
    assert chi_square <= subset_count - 1 + 4 * (2 * subset_count - 2) ** 0.5  # mean + 4 sigma


@pytest.mark.parametrize(
    "options", [{}, dict(nms_pre=-1, min_bbox_size=-1), dict(min_bbox_size=24)]
)
def test_rpn_head_proposals_equal_mmdet(options):
    images, samples = create_batch([(0, 0, (70, 120)), (0, 0, (100, 50))])
    images[1] = 0  # Its scores are equal at most pixels.
    proposals = []
    for model in copy_model_pair(FASTER_RCNN):
        model.rpn_head.test_cfg.update(options, max_per_img=300)
        with share_samples(), torch.no_grad():
            feature_maps = build_cached_pair(FASTER_RCNN)[1].extract_feat(images)
            outputs = build_cached_pair(FASTER_RCNN)[1].rpn_head(feature_maps)
            image_metas = [sample.metainfo for sample in samples]
            proposals.append(model.rpn_head.predict_by_feat(*outputs, batch_img_metas=image_metas))
    for actual, expected in zip(*proposals, strict=True):
        torch.testing.assert_close(dict(actual.items()), dict(expected.items()), rtol=0, atol=1e-12)

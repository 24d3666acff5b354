"""The lazy masks, from loading to the mask targets, against mmdet's bitmaps."""

import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.structures.mask import BitmapMasks, PolygonMasks, mask_target
from mmengine import ConfigDict
from mmengine.dataset import BaseDataset, Compose
from mmengine.registry import DefaultScope
from pycocotools import mask as coco_masks

from mmwin.config import load_config
from mmwin.data.transforms.pipelines import accelerate_pipelines
from mmwin.ops import mask_targets
from mmwin.structures.lazy_masks import LazyBitmapMasks
from tests.utils.upstream_configs import to_upstream_config

SEEDS = st.integers(0, 2**31)
LOAD = dict(type="mmwin.LoadAnnotations", with_bbox=True, with_mask=True)


def create_sample(seed):
    """Return an image with up to five objects: polygons, RLE, ignored, invalid or empty ones."""
    generator = np.random.default_rng(seed)
    height, width = generator.integers(20, 70, 2).tolist()
    instances = []
    for kind in generator.integers(5, size=generator.integers(6)):
        points = generator.uniform(-0.1, 1.1, (2, 4, 2)) * [width, height]
        bitmap = generator.random((height, width)) < generator.choice([0, 0.1, 0.9, 1])
        rle = coco_masks.encode(np.asfortranarray(bitmap, np.uint8))
        mask = [
            points.reshape(2, -1).tolist(),
            [points[0].ravel().tolist()],
            dict(rle, counts=rle["counts"].decode()),
            dict(size=[height, width], counts=[0, 7, 30, height * width - 37]),
            [[1.0, 2.0]],
        ][kind]
        box = [*points.min((0, 1)), *points.max((0, 1))]
        ignore_flag = int(generator.random() < 0.2)
        instances.append(dict(mask=mask, bbox=box, bbox_label=0, ignore_flag=ignore_flag))
    size = (height, width)
    return dict(
        img=np.zeros((*size, 3), np.uint8), img_shape=size, ori_shape=size, instances=instances
    )


def run_both_pipelines(transforms, seed):
    """Return the results of `transforms` and of their upstream equivalents, with equal draws."""
    results = []
    for pipeline in (transforms, to_upstream_config(transforms)):
        with DefaultScope.overwrite_default_scope("mmdet"):
            np.random.seed(seed)
            results.append(Compose(pipeline)(create_sample(seed)))
    return results


def assert_same_masks(actual, expected):
    assert (len(actual), actual.height, actual.width) == (len(expected), *expected.masks.shape[1:])
    np.testing.assert_array_equal(actual.masks, expected.masks, strict=True)


@pytest.fixture(
    scope="module",
    params=["mask_rcnn_cswin_t_coco", "mask_rcnn_swin_t_coco", "htc_swin_b_22k_6x_coco"],
)
def shipped_transforms(request):
    return list(load_config(request.param).train_dataloader.dataset.pipeline[1:])


@pytest.mark.slow
@given(SEEDS)
def test_shipped_pipeline_gives_mmdet_masks(shipped_transforms, seed):
    actual, expected = (r["data_samples"] for r in run_both_pipelines(shipped_transforms, seed))
    actual = pickle.loads(pickle.dumps(actual))
    for key in ("gt_instances", "ignored_instances"):
        assert type(actual.get(key).masks) is LazyBitmapMasks
        assert_same_masks(actual.get(key).masks, expected.get(key).masks)


@pytest.mark.parametrize(
    ("transform", "stays_lazy"),
    [
        (dict(type="Resize", scale=(97, 13)), True),
        (dict(type="RandomFlip", prob=0.99, direction=["vertical", "diagonal"]), True),
        (dict(type="RandomCrop", crop_size=(15, 30), allow_negative_crop=True), True),
        (dict(type="Pad", size=(90, 80)), True),
        (dict(type="Expand", prob=1.0), True),
        (dict(type="Pad", size=(90, 80), pad_val=dict(img=0, masks=1)), False),
        (dict(type="Rotate", prob=1.0, level=5), False),
        (dict(type="RandomErasing", n_patches=2, ratio=0.3), False),
    ],
    ids=str,
)
@given(SEEDS)
def test_transform_gives_mmdet_masks(transform, stays_lazy, seed):
    resize = dict(type="Resize", scale=(61, 53), keep_ratio=True)
    actual, expected = run_both_pipelines([LOAD, resize, transform, resize], seed)
    assert type(actual["gt_masks"]) is (LazyBitmapMasks if stays_lazy else BitmapMasks)
    assert_same_masks(actual["gt_masks"], expected["gt_masks"])


def test_load_annotations_keeps_polygons_without_poly2mask():
    result, _ = run_both_pipelines([dict(LOAD, poly2mask=False)], 0)
    assert type(result["gt_masks"]) is PolygonMasks


def test_lazy_masks_write_does_not_reach_copy():
    masks = LazyBitmapMasks.from_bitmaps(np.ones((1, 2, 3), np.uint8), 2, 3)
    duplicate = copy.deepcopy(masks)
    masks.masks[0, 0] = 0
    assert masks.cat([masks, duplicate]).areas.tolist() == [3, 6]


def test_accelerate_pipelines_converts_upstream_loader():
    with DefaultScope.overwrite_default_scope("mmdet"):
        dataset = BaseDataset(pipeline=[to_upstream_config(LOAD)], lazy_init=True)
    accelerate_pipelines(dataset)
    assert type(dataset.pipeline(create_sample(0))["gt_masks"]) is LazyBitmapMasks


@pytest.mark.parametrize("max_pixels", [1, 2**21])
@given(SEEDS, st.booleans(), st.sampled_from([torch.float32, torch.float64]))
def test_crop_mask_targets_matches_mmdet(monkeypatch, max_pixels, seed, is_padded, dtype):
    monkeypatch.setattr(mask_targets, "MAX_CPU_PIXELS", max_pixels)
    transforms = [LOAD, dict(type="Resize", scale=(90, 70), keep_ratio=True)]
    transforms += [dict(type="Pad", size=(96, 96))] * is_padded
    pairs = [run_both_pipelines(transforms, seed + offset) for offset in range(3)]
    lazy_masks, bitmap_masks = ([pair[i]["gt_masks"] for pair in pairs] for i in range(2))
    torch.manual_seed(seed)
    object_indices = [torch.randint(max(len(m), 1), (2 * len(m),)) for m in bitmap_masks]
    box_counts = [len(indices) for indices in object_indices]
    # Integer corners make many targets exactly 0.5, and some boxes empty.
    boxes = torch.randint(-10, 100, (sum(box_counts), 2, 2)).sort(1).values.flatten(1).to(dtype)
    image_indices = torch.arange(3).repeat_interleave(torch.tensor(box_counts))
    cfg = ConfigDict(mask_size=(7, 14), soft_mask_target=True)
    expected = mask_target(boxes.clone().split(box_counts), object_indices, bitmap_masks, cfg)
    for masks in (lazy_masks, bitmap_masks):
        actual = mask_targets.crop_mask_targets(
            masks, image_indices, torch.cat(object_indices), boxes, cfg.mask_size
        )
        assert actual.dtype == dtype
        tolerance = 0 if is_padded else 1e-6  # for the last row and column of a smaller image
        torch.testing.assert_close(actual.float(), expected.float(), rtol=0, atol=tolerance)

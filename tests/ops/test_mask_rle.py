"""`encode_masks` returns the RLEs of the bitmaps that mmdet pastes."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmengine import ConfigDict
from mmengine.registry import init_default_scope

from mmwin.ops.mask_rle import encode_masks
from mmwin.structures.rle import compress_rle

upstream = pytest.importorskip("mmdet.models")
mask_api = pytest.importorskip("pycocotools.mask")


def assert_matches_mmdet(probabilities, boxes, size, threshold=0.5):
    init_default_scope("mmdet")
    head = upstream.FCNMaskHead(0, in_channels=1, conv_out_channels=1, class_agnostic=True)
    meta, cfg = dict(ori_shape=size, scale_factor=(1, 1)), ConfigDict(mask_thr_binary=threshold)
    bitmaps = head._predict_by_feat_single(
        probabilities[:, None], boxes.clone(), None, meta, cfg, rescale=True, activate_map=True
    )
    expected = [mask_api.encode(np.asfortranarray(bitmap, np.uint8)) for bitmap in bitmaps.numpy()]
    actual = encode_masks(probabilities, boxes, size, threshold)
    assert [compress_rle(rle) for rle in actual] == expected
    return bitmaps


def create_boxes(count, size):
    """Return boxes from a fraction of a pixel to the whole image, some of which are clipped."""
    limits = torch.tensor(size[::-1])
    centers, extents = torch.rand(count, 2) * limits, torch.rand(count, 2) ** 3 * limits
    return torch.cat([(centers - extents).clamp(min=0), (centers + extents).minimum(limits)], 1)


@pytest.mark.parametrize("threshold", [0.1, 0.5, 0.8])
@pytest.mark.parametrize(("cell_count", "gain"), [(4, 10), (28, 3), (28, 0.01), (7, 1000)])
@pytest.mark.parametrize("size", [(240, 321), (9, 5)])
def test_encode_masks_matches_mmdet(size, cell_count, gain, threshold):
    torch.manual_seed(0)
    logits = F.interpolate(torch.randn(1, 40, cell_count, cell_count), (28, 20), mode="bilinear")[0]
    probabilities = (gain * logits + np.log(threshold / (1 - threshold))).sigmoid()
    bitmaps = assert_matches_mmdet(probabilities, create_boxes(40, size), size, threshold)
    assert bitmaps.any() and not bitmaps.all()


@pytest.mark.parametrize("value", [0.0, 0.5, 0.75, 1.0, float("nan")])
def test_encode_masks_matches_mmdet_on_constant_masks_and_degenerate_boxes(value):
    boxes = [
        [0, 0, 40, 30],  # One run spans all columns.
        [3.5, 4.5, 20.5, 17.5],  # Pixel centers lie on the edges.
        [40, 2, 40, 9],
        [5, 30, 25, 30],
        [7.5, 7.5, 7.5, 7.5],
        [8.4, 8.4, 8.6, 8.6],
        [-9, -9, 60, 50],
    ]
    assert_matches_mmdet(torch.full((len(boxes), 28, 28), value), torch.tensor(boxes), (30, 40))


def test_encode_masks_handles_no_masks_and_no_columns():
    assert encode_masks(torch.zeros(0, 28, 28), torch.zeros(0, 4), (5, 6), 0.5) == []
    [rle] = encode_masks(torch.ones(1, 28, 28), torch.tensor([[9.0, 9, 12, 12]]), (5, 6), 0.5)
    assert rle["counts"].tolist() == [30]

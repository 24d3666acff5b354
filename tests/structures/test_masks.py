"""Compare mask pasting and encoding with mmdet and pycocotools."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mmwin.structures.masks import Mask, MaskPart

seeds = st.integers(0, 2**32)
sizes = st.tuples(st.integers(1, 150), st.integers(1, 150))
hypothesis_settings = settings(max_examples=40, deadline=None, derandomize=True)


@hypothesis_settings
@given(seeds, sizes)
def test_mask_array_matches_mmdet_pasting(seed, size):
    heads = pytest.importorskip("mmdet.models.roi_heads.mask_heads.fcn_mask_head")
    rng = np.random.default_rng(seed)
    values = rng.random((14, 14), np.float32)
    box = np.sort(rng.uniform(-0.1, 1.1, (2, 2)) * size[::-1], 0).ravel().astype(np.float32)
    inputs = torch.tensor(values)[None, None], torch.tensor(box)[None]
    expected = heads._do_paste_mask(*inputs, *size, skip_empty=False)[0][0].numpy()
    is_unambiguous = abs(expected - 0.5) > 1e-4
    actual = np.asarray(Mask((MaskPart(values, box, 0.5),), size))
    np.testing.assert_array_equal(actual[is_unambiguous], expected[is_unambiguous] >= 0.5)


@hypothesis_settings
@given(seeds, st.tuples(st.integers(1, 9), st.integers(1, 9)), st.sampled_from([0, 0.1, 0.8, 1]))
def test_encode_rle_matches_pycocotools(seed, size, density):
    coco = pytest.importorskip("pycocotools.mask")
    mask = np.random.default_rng(seed).random(size) < density
    rle, area = Mask.from_array(mask).encode_rle()
    assert rle["counts"].encode() == coco.encode(np.asfortranarray(mask))["counts"]
    assert area == mask.sum()

"""The colors of classes."""

from itertools import combinations

import numpy as np
import pytest

from mmwin.tasks import TASKS
from mmwin.visualization.palette import get_palette

RED, BLUE = (255, 0, 0), (0, 0, 255)


def test_palette_colors_are_distinguishable():
    color = pytest.importorskip("skimage.color")
    lab = color.rgb2lab(np.array(get_palette(20), np.uint8))
    assert min(color.deltaE_ciede2000(a, b) for a, b in combinations(lab, 2)) > 10


def test_palette_color_is_independent_of_class_count():
    assert (
        get_palette(1000)[:3] == get_palette(3) == get_palette(3, "coco") == get_palette(3, [RED])
    )
    assert get_palette(1, [RED, BLUE]) == [RED]


def test_dataset_palette_applies_only_to_segmentation():
    meta = dict(classes=["a", "b"], palette=[BLUE, RED])
    assert TASKS["mmseg"].get_classes(meta).get_colors(2) == [BLUE, RED]
    assert TASKS["mmdet"].get_classes(meta).get_colors(2) == get_palette(2)

"""The positions of masks and captions."""

import numpy as np
import pytest

from mmwin.visualization.canvas import Canvas

GRAY_IMAGE = np.full((400, 400, 3), 128, np.uint8)
RED, BLUE = (255, 0, 0), (0, 0, 255)


def test_caption_covers_masks_and_avoids_small_boxes():
    canvas = Canvas(GRAY_IMAGE)
    canvas.draw_box((100, 100, 300, 300), "a long caption 99%", RED)
    canvas.draw_box((120, 88, 130, 98), "", BLUE)  # At the caption's preferred position.
    canvas.draw_mask(np.ones((400, 400), bool), BLUE)
    rendered = np.asarray(canvas.render_image())
    is_red = (rendered == RED).all(2)
    assert not is_red[88:99, 120:131].any()
    assert (rendered[88, 120:131] == BLUE).all()
    assert is_red[103:113, 103:200].mean() > 0.3


@pytest.mark.parametrize("side", [100, 400, 3200])
def test_draw_mask_applies_origin_and_scale(side):
    canvas = Canvas(np.zeros((side, side, 1), np.uint8))
    canvas.draw_mask(np.ones((side // 4, side // 2), bool), RED, (side // 4, side // 2))
    rows, columns = np.nonzero(np.asarray(canvas.render_image())[..., 0])
    corners = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    assert (corners / canvas.size[0]).tolist() == [0.25, 0.5, 0.75, 0.75]

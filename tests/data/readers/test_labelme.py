"""LabelMe's drawing order, reserved labels and image references."""

import base64
import json

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw

from mmwin.errors import MmwinError
from mmwin.images import read_image
from tests.utils.dataset_writers import HEIGHT, WIDTH, create_image
from tests.utils.inspection import get_objects, inspect_instances, inspect_label_masks, write_files


def create_shape(label, left, top, right, bottom, **fields):
    points = [[left, top], [right, top], [right, bottom], [left, bottom]]
    return dict(label=label, points=points, shape_type="polygon") | fields


def write_dataset(root, shapes=None, **fields):
    """Write the images 0, in train, and 1, in val. Only the latter's file has `fields`."""
    contents = dict(shapes=shapes or [create_shape("cat", 2, 2, 20, 20)])
    files = {"train/0.png": 0, "train/0.json": json.dumps(contents), "val/1.png": 1}
    return write_files(root, files | {"val/1.json": json.dumps(contents | fields)})


def encode_image(index, suffix=".png"):
    return base64.b64encode(cv2.imencode(suffix, create_image(index)[..., ::-1])[1]).decode()


OVERLAPPING_SHAPES = [
    create_shape("person", 10, 0, 20, 30, group_id=1),
    create_shape("table", 0, 20, 60, 40),
    create_shape("person", 30, 10, 40, 30, group_id=1),
    create_shape("_background_", 50, 30, 55, 35),
    create_shape("__ignore__", 0, 38, 64, 48),
]


def test_labelme_reader_draws_shapes_in_file_order(data_root):
    summary, masks = inspect_label_masks(write_dataset(data_root, OVERLAPPING_SHAPES))
    expected = np.full((HEIGHT, WIDTH), "background")
    expected[:30, 10:20], expected[20:40, :60] = "person", "table"
    expected[10:30, 30:40], expected[30:35, 50:55], expected[38:] = "person", "background", "ignore"
    np.testing.assert_array_equal(masks["1"], expected)
    assert summary.splits["val"][0].pixel_counts == {
        name: (expected == name).sum() for name in ("background", "person", "table")
    }


def test_labelme_reader_matches_labelme_inside_shapes(data_root):
    reference = pytest.importorskip("labelme._utils._mask")
    values = {"__ignore__": -1, "_background_": 0, "person": 1, "table": 2}
    labels, _ = reference.shapes_to_label(
        img_shape=(HEIGHT, WIDTH), shapes=OVERLAPPING_SHAPES, label_name_to_value=values
    )
    expected = np.array(["background", "person", "table", "ignore"])[labels]
    actual = inspect_label_masks(write_dataset(data_root, OVERLAPPING_SHAPES))[1]["1"]
    # LabelMe also fills the row and the column on which a shape ends.
    is_inside = (labels[:-1, :-1] == labels[1:, 1:]) & (labels[1:, :-1] == labels[:-1, 1:])
    np.testing.assert_array_equal(actual[:-1, :-1][is_inside], expected[:-1, :-1][is_inside])


def test_labelme_reader_merges_groups_and_skips_background_for_detection(data_root):
    summary = inspect_instances(write_dataset(data_root, OVERLAPPING_SHAPES[:4]), with_masks=True)
    expected = [("table", [0, 20, 60, 20]), ("person", [10, 0, 30, 30])]
    assert get_objects(summary)["val/1.png"] == expected


def test_labelme_reader_draws_lines_like_pillow(data_root):
    points = [(5, 8), (30, 35), (58, 12)]
    shapes = [dict(label="crack", shape_type="linestrip", points=points)]
    actual = inspect_label_masks(write_dataset(data_root, shapes))[1]["1"] == "crack"
    expected = Image.new("1", (WIDTH, HEIGHT))
    ImageDraw.Draw(expected).line(points, 1, width=10, joint="curve")
    assert (actual & np.asarray(expected)).sum() / (actual | np.asarray(expected)).sum() > 0.85


def test_labelme_reader_needs_more_than_rectangles_for_masks(data_root):
    rectangle = create_shape("cat", 2, 2, 20, 20, shape_type="rectangle")
    with pytest.raises(MmwinError, match="have no mask"):
        inspect_instances(write_dataset(data_root, [rectangle]), with_masks=True)
    contents = json.dumps(dict(shapes=[create_shape("cat", 2, 2, 9, 9)]))
    masks = inspect_label_masks(write_files(data_root, {"train/0.json": contents}))[1]
    assert (masks["1"] == "cat").sum() == 18 * 18


@pytest.mark.parametrize("has_file", [False, True])
def test_labelme_reader_prefers_embedded_image(data_root, has_file):
    write_dataset(data_root, imagePath="1.png", imageData=encode_image(5))
    if not has_file:
        (data_root / "val/1.png").unlink()
    [sample] = inspect_instances(data_root).splits["val"]
    np.testing.assert_array_equal(read_image(sample.image), create_image(5))


def test_labelme_reader_uses_the_file_that_was_embedded(data_root):
    write_dataset(data_root, imagePath="1.png", imageData=encode_image(1, ".jpg"))
    assert inspect_instances(data_root).splits["val"][0].image == data_root / "val/1.png"


def test_labelme_reader_follows_image_path(data_root):
    write_files(write_dataset(data_root, imagePath="photos\\a.png"), {"val/photos/a.png": 7})
    assert inspect_instances(data_root).splits["val"][0].image == data_root / "val/photos/a.png"
    write_files(data_root, {"val/photos/1.png": 8})
    with pytest.raises(MmwinError, match=r"imagePath 'photos/a.png', but is named for .*/1.png"):
        inspect_instances(data_root)

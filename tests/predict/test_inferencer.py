"""With a backend that returns the ground truth, tiled prediction must reproduce it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmwin.predict.backends.base import InferenceBackend, PreparedInput
from mmwin.tasks import TASKS

hypothesis_settings = settings(max_examples=30, deadline=None, derandomize=True)


class GroundTruthBackend(InferenceBackend):
    """Reads pixel values as object ids, and reports an input size of 64×64."""

    def __init__(self, scope, **settings):
        self.task, self.sizes = TASKS[scope], set()
        self.settings = dict(channels=1, align_corners=False) | settings

    def prepare(self, pixels):
        self.sizes.add(pixels.shape[:2])
        return PreparedInput(pixels[..., 0], (64, 64))

    def run(self, inputs, score_thr=None):
        object_ids = np.unique(inputs[inputs > 0])
        masks = inputs == object_ids[:, None, None]
        return dict(
            boxes=np.array([get_bounding_box(mask) for mask in masks], np.float32).reshape(-1, 4),
            scores=1 - object_ids / 100,
            labels=object_ids % 2,
            pasted_masks=masks,
            logits=np.float32(inputs == np.arange(40)[:, None, None])[None],
        )


def get_bounding_box(mask):
    rows, columns = np.nonzero(mask)
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


def create_scene(seed, size):
    """Return an image of disjoint rectangles, from 2 pixels to several tiles in size."""
    rng, image = np.random.default_rng(seed), np.zeros((*size, 1), np.uint8)
    for object_id in range(1, 40):
        top, left = rng.integers(size)
        height, width = rng.integers(2, 160 if object_id < 4 else 30, 2)
        region = image[top : top + height, left : left + width]
        region[...] = region if region.any() else object_id
    return image


def predict_image(backend, image, tile):
    inferencer = backend.task.get_inferencer_class()(backend, None, tile)
    return inferencer.predict(image, inferencer.prepare(image))


scenes_strategy = st.builds(
    create_scene, st.integers(0, 2**32), st.tuples(*[st.integers(20, 220)] * 2)
)


@hypothesis_settings
@given(scenes_strategy)
def test_tiled_detection_returns_each_object_once(image):
    result = predict_image(GroundTruthBackend("mmdet"), image, tile=64)
    object_ids = np.unique(image[image > 0])
    np.testing.assert_allclose(result.scores, 1 - object_ids / 100, rtol=1e-6)
    for object_id, box, mask in zip(object_ids, result.boxes, result.masks, strict=True):
        assert tuple(box) == get_bounding_box(image[..., 0] == object_id)
        np.testing.assert_array_equal(mask, image[..., 0] == object_id)


@hypothesis_settings
@given(scenes_strategy)
def test_tiled_detection_merges_truncated_box_with_other_label(image):
    class MislabelingBackend(GroundTruthBackend):
        def run(self, inputs, score_thr=None):
            outputs = super().run(inputs)
            full_areas = np.bincount(image.ravel())[np.unique(inputs[inputs > 0])]
            outputs["labels"][outputs["pasted_masks"].sum((1, 2)) < full_areas] = 2
            return outputs

    result = predict_image(MislabelingBackend("mmdet"), image, tile=64)
    expected = [
        get_bounding_box(image[..., 0] == object_id) for object_id in np.unique(image[image > 0])
    ]
    assert list(map(tuple, result.boxes)) == expected


@hypothesis_settings
@given(scenes_strategy)
def test_tiled_segmentation_reproduces_labels(image):
    np.testing.assert_array_equal(
        predict_image(GroundTruthBackend("mmseg"), image, tile=64).labels, image[..., 0]
    )


@pytest.mark.parametrize(
    ("dataset_meta", "tile", "expected_size"),
    [
        ({}, None, (40, 300)),
        ({}, True, (64, 64)),
        (dict(image_size=(80, 50)), True, (50, 80)),
        (dict(image_size=(80, 50)), 100, (100, 100)),
        (dict(image_size=(4000, 3000), tile_size=48), None, (40, 48)),
        (dict(tile_size=48), False, (40, 300)),
    ],
)
def test_tile_size_defaults_to_training_size(dataset_meta, tile, expected_size):
    backend = GroundTruthBackend("mmseg", **dataset_meta)
    predict_image(backend, np.zeros((40, 300, 1), np.uint8), tile)
    assert backend.sizes - {(512, 512)} == {expected_size}

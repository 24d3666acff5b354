"""Difficult objects are scored by the Pascal VOC devkit's rule."""

import json

import numpy as np
import pytest
import torch

from tests.utils.detection_samples import CLASSES, IMAGE_SIDE

CocoMetric = pytest.importorskip("mmwin.evaluation.metrics.coco").CocoMetric

EASY_BOX, DIFFICULT_BOX = [0, 0, 40, 40], [100, 0, 100, 100]


def evaluate_boxes(directory, objects, boxes, iou_types=("bbox",)):
    """`objects` are (box, flags), and `boxes` are (x, y, w, h) detections by descending score."""
    annotations = [
        dict(id=index, image_id=1, category_id=1, bbox=[x, y, w, h], area=w * h, iscrowd=0)
        | dict(segmentation=[[x, y, x + w, y, x + w, y + h, x, y + h]])
        | flags
        for index, ((x, y, w, h), flags) in enumerate(objects, 1)
    ]
    images, categories = (
        [dict(id=1, width=IMAGE_SIDE, height=IMAGE_SIDE)],
        [dict(id=1, name=CLASSES[0])],
    )
    path = directory / "annotations.json"
    path.write_text(json.dumps(dict(images=images, categories=categories, annotations=annotations)))
    masks = torch.zeros(len(boxes), IMAGE_SIDE, IMAGE_SIDE, dtype=torch.bool)
    for mask, (x, y, w, h) in zip(masks, boxes, strict=True):
        mask[y : y + h, x : x + w] = True
    predictions = dict(
        bboxes=torch.tensor([[x, y, x + w, y + h] for x, y, w, h in boxes]).float(),
        scores=torch.linspace(0.9, 0.5, len(boxes)),
        labels=torch.zeros(len(boxes), dtype=torch.long),
        masks=masks,
    )
    metric = CocoMetric(ann_file=str(path), metric=list(iou_types))
    metric.dataset_meta = dict(classes=CLASSES[:1])
    metric.process(
        {}, [dict(img_id=1, ori_shape=(IMAGE_SIDE, IMAGE_SIDE), pred_instances=predictions)]
    )
    metric.evaluate(1)
    return metric


@pytest.mark.parametrize(
    ("flags", "expected_ap", "expected_false_positives"),
    [
        (dict(iscrowd=1, difficult=1), 1 / 3, 2),
        (dict(ignore=1), 1 / 3, 2),
        (dict(iscrowd=1), 1, 0),
        (dict(iscrowd=1, ignore=1), 1, 0),
    ],
)
def test_coco_metric_ignores_small_detections_only_in_crowds(
    tmp_path, flags, expected_ap, expected_false_positives
):
    boxes = [[110, 10, 9, 9], [150, 50, 9, 9], DIFFICULT_BOX, DIFFICULT_BOX, EASY_BOX]
    objects = [(EASY_BOX, {}), (DIFFICULT_BOX, flags)]
    metric = evaluate_boxes(tmp_path, objects, boxes, ("bbox", "segm"))
    for iou_type in ("bbox", "segm"):
        assert metric.compute_summary(iou_type)["mAP"] == pytest.approx(expected_ap)
    [image_matches] = metric.match_images()
    assert [*map(len, image_matches.find_errors(0))] == [expected_false_positives, 0]


def test_coco_metric_applies_each_iou_threshold_to_difficult_objects(tmp_path):
    objects = [(EASY_BOX, {}), (DIFFICULT_BOX, dict(ignore=1))]
    metric = evaluate_boxes(tmp_path, objects, [[100, 0, 100, 72], EASY_BOX])
    average_precisions = metric.curves["bbox"].precision[100][:, :, 0, 0].mean(1)
    np.testing.assert_allclose(average_precisions, [1] * 5 + [0.5] * 5)


def test_coco_metric_assigns_a_detection_to_its_best_overlap(tmp_path):
    near_box = [100, 0, 100, 90]
    objects = [(near_box, {}), (DIFFICULT_BOX, dict(ignore=1))]
    metric = evaluate_boxes(tmp_path, objects, [DIFFICULT_BOX])
    assert metric.compute_summary("bbox")["mAP_50"] == 0 and metric.find_best_threshold() is None
    [image_matches] = evaluate_boxes(tmp_path, objects, [near_box, near_box]).match_images()
    assert image_matches.is_true_positive.tolist() == [True, False]

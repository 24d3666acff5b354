import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

pytest.importorskip("mmdet.evaluation")

from pycocotools import mask as rle

from mmwin.errors import MmwinError
from mmwin.evaluation.matching import ThresholdCurve
from mmwin.evaluation.metrics import coco
from mmwin.structures.rle import encode_mask
from tests.utils.detection_samples import (
    CATEGORIES,
    IMAGE_SIDE,
    create_random_dataset,
    evaluate_samples,
    run_pycocotools,
)


@pytest.mark.parametrize("uses_faster_coco_eval", [True, False])
def test_coco_metric_equals_mmdet(tmp_path, monkeypatch, uses_faster_coco_eval):
    if not uses_faster_coco_eval:
        monkeypatch.setattr(coco, "find_spec", lambda name: None)
    # More than 100 detections of one class.
    annotation_path, samples = create_random_dataset(
        tmp_path, image_count=2, object_count=70, detections_per_object=3
    )
    items = [*coco.PRECISION_METRICS, *coco.RECALL_METRICS]
    arguments = dict(ann_file=annotation_path, metric=["bbox", "segm"], metric_items=items)
    _, actual = evaluate_samples(samples, **arguments, outfile_prefix=str(tmp_path / "actual"))
    _, expected = evaluate_samples(
        samples, "mmdet.CocoMetric", **arguments, outfile_prefix=str(tmp_path / "expected")
    )
    assert list(actual.items()) == list(expected.items())
    assert 0.1 < actual["coco/segm_mAP"] < 0.9
    assert actual["coco/bbox_AR@100"] < actual["coco/bbox_AR@300"]
    assert (tmp_path / "actual.segm.json").read_text() == (
        tmp_path / "expected.segm.json"
    ).read_text()


def test_coco_metric_classwise_handles_unsorted_category_ids(tmp_path):
    annotation_path, samples = create_random_dataset(tmp_path)
    _, scores = evaluate_samples(samples, ann_file=annotation_path, classwise=True)
    precision = run_pycocotools(annotation_path, samples).eval["precision"][..., 0, -1]
    assert next(iter(scores)) == "coco/bbox_mAP"  # save_best="auto" uses the first key.
    for index, category in enumerate(sorted(CATEGORIES)):
        expected = np.nan if category == 4 else round(precision[..., index].mean(), 3)
        np.testing.assert_equal(scores[f"coco/{CATEGORIES[category]}_precision"], expected)


def create_perfect_sample(tmp_path, count):
    corners = torch.tensor([[n % 20, n // 20, n % 20 + 1, n // 20 + 1] for n in range(count)]) * 9.0
    objects = [
        dict(id=n, image_id=1, category_id=7, bbox=[*box[:2], 9, 9], area=81)
        for n, box in enumerate(corners.tolist())
    ]
    categories = [dict(id=7, name=CATEGORIES[7])]
    ground_truth = dict(images=[dict(id=1)], categories=categories, annotations=objects)
    (tmp_path / "annotations.json").write_text(json.dumps(ground_truth))
    instances = dict(bboxes=corners, scores=torch.ones(count), labels=torch.zeros(count).long())
    return str(tmp_path / "annotations.json"), dict(
        img_id=1, ori_shape=(IMAGE_SIDE, IMAGE_SIDE), pred_instances=instances
    )


def test_coco_metric_max_detections_counts_all_boxes(tmp_path):
    annotation_path, sample = create_perfect_sample(tmp_path, 1200)
    assert evaluate_samples([sample], ann_file=annotation_path)[1]["coco/bbox_mAP"] < 0.1
    scores = evaluate_samples([sample], ann_file=annotation_path, max_detections=1500)[1]
    assert [scores[f"coco/bbox_{name}"] for name in ("mAP", "mAP_50", "mAP_l")] == [1, 1, -1]


def test_coco_metric_is_zero_without_detections(tmp_path):
    annotation_path, samples = create_random_dataset(tmp_path)
    for sample in samples:
        sample["pred_instances"] = {k: v[:0] for k, v in sample["pred_instances"].items()}
    metric, scores = evaluate_samples(samples, ann_file=annotation_path, metric=["bbox", "segm"])
    assert scores["coco/bbox_mAP"] == scores["coco/segm_mAP"] == 0
    assert ThresholdCurve.from_matches(metric.match_images()).find_best_threshold() is None


def test_coco_metric_rejects_unknown_image_id(tmp_path):
    annotation_path, sample = create_perfect_sample(tmp_path, 2)
    with pytest.raises(MmwinError, match=r"ann_file.* image 5"):
        evaluate_samples([sample | dict(img_id=5)], ann_file=annotation_path)


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=6)))
def test_encode_mask_equals_pycocotools(mask):
    for variant in (mask, ~mask, mask.T):
        assert encode_mask(variant) == rle.encode(np.asfortranarray(variant))


@pytest.mark.parametrize("seed", range(3))
def test_threshold_curve_maximizes_f1_of_pycocotools_matches(tmp_path, seed):
    from sklearn.metrics import precision_recall_curve

    annotation_path, samples = create_random_dataset(tmp_path, seed)
    images = [
        image
        for image in run_pycocotools(annotation_path, samples).evalImgs
        if image and image["aRng"] == [0, 1e10]
    ]
    keep_mask = np.concatenate([~image["dtIgnore"][0].astype(bool) for image in images])
    is_true_positive = np.concatenate([image["dtMatches"][0] > 0 for image in images])[keep_mask]
    scores = np.concatenate([image["dtScores"] for image in images])[keep_mask]
    objects = sum((image["gtIgnore"] == 0).sum() for image in images)
    precision, recall, thresholds = precision_recall_curve(is_true_positive, scores)
    precision, recall = precision[-2::-1], recall[-2::-1] * is_true_positive.sum() / objects

    curve = ThresholdCurve.from_matches(
        evaluate_samples(samples, ann_file=annotation_path)[0].match_images()
    )
    np.testing.assert_allclose(
        [curve.scores, curve.precision, curve.recall], [thresholds[::-1], precision, recall]
    )
    labels = np.concatenate([[image["category_id"]] * len(image["dtIds"]) for image in images])[
        keep_mask
    ]
    true_labels = [
        image["category_id"] for image in images for flag in image["gtIgnore"] if not flag
    ]

    def compute_mean_f1(threshold):
        class_masks = [(scores >= threshold) & (labels == label) for label in set(true_labels)]
        counts = [true_labels.count(label) for label in set(true_labels)]
        return np.mean(
            [
                2 * is_true_positive[mask].sum() / (mask.sum() + n)
                for mask, n in zip(class_masks, counts, strict=True)
            ]
        )

    np.testing.assert_allclose(
        curve.f1, [compute_mean_f1(score) for score in curve.scores], atol=1e-12
    )
    assert compute_mean_f1(curve.find_best_threshold()) == pytest.approx(curve.f1.max())

"""The report's metrics against pycocotools, scikit-learn and scikit-image, and its files."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.structures import BaseDataElement, InstanceData, PixelData
from PIL import Image
from sklearn import metrics

from mmwin.errors import MmwinError
from mmwin.evaluation.report.builder import WORST_SAMPLE_COUNT
from mmwin.visualization.palette import get_palette
from tests.utils.detection_samples import (
    CATEGORIES,
    CLASSES,
    IMAGE_SIDE,
    create_random_dataset,
    run_pycocotools,
)

NAMES = ["<script>alert(1)</script>", "two\nlines", "$5_$10", "[red]{{ 7 * 7 }}"]


def get_column(report, name, table="classes"):
    return np.array([row[name] for row in report[table]], float)


def get_confusion_matrix(report):
    size = len(report["confusion"]["labels"])
    dense = np.zeros((size, size), int)
    for true, predicted, count in report["confusion"]["cells"]:
        dense[true, predicted] = count
    return dense


def create_detection_samples(raw_samples, write_image):
    structures = pytest.importorskip("mmdet.structures")
    return [
        structures.DetDataSample(
            pred_instances=InstanceData(**raw_sample["pred_instances"]),
            metainfo=dict(
                img_id=raw_sample["img_id"],
                ori_shape=raw_sample["ori_shape"],
                img_path=write_image(f"camera{raw_sample['img_id']}/1.jpg", IMAGE_SIDE, IMAGE_SIDE),
            ),
        )
        for raw_sample in raw_samples
    ]


def test_detection_report_equals_pycocotools(tmp_path, run_evaluation, write_image, parse_page):
    annotation_path, raw_samples = create_random_dataset(tmp_path)
    metric = dict(type="mmwin.CocoMetric", ann_file=annotation_path, metric=["bbox", "segm"])
    report = run_evaluation(
        "mmdet", create_detection_samples(raw_samples, write_image), metric, CLASSES
    )

    evaluator = run_pycocotools(annotation_path, raw_samples)
    evaluator.summarize()
    order = [sorted(CATEGORIES).index(category) for category in CATEGORIES][:3]
    precision = evaluator.eval["precision"][:, :, order, 0, -1]
    assert [row["class"] for row in report["classes"]] == CLASSES
    assert report["summary"]["mAP"] == pytest.approx(evaluator.stats[0])
    np.testing.assert_allclose(get_column(report, "mAP"), [*precision.mean((0, 1)), np.nan])
    np.testing.assert_allclose(get_column(report, "mAP_75")[:3], precision[5].mean(0))
    np.testing.assert_allclose(
        np.nan_to_num(get_column(report, "mAP", "sizes"), nan=-1), evaluator.stats[3:6]
    )
    np.testing.assert_allclose(report["charts"][0]["lines"][1]["y"], precision[0, :, 1])

    counts = np.zeros((3, 3), int)  # true positives, detections and objects per class
    for image_result in evaluator.evalImgs:
        if image_result and image_result["aRng"] == [0, 1e10]:
            is_confident = np.array(image_result["dtScores"]) >= report["summary"]["threshold"]
            is_confident &= ~image_result["dtIgnore"][0].astype(bool)
            image_counts = (
                (image_result["dtMatches"][0][is_confident] > 0).sum(),
                is_confident.sum(),
                sum(image_result["gtIgnore"] == 0),
            )
            counts[list(CATEGORIES).index(image_result["category_id"])] += image_counts
    dense = get_confusion_matrix(report)
    np.testing.assert_equal([dense.diagonal()[:3], dense.sum(0)[:3], dense.sum(1)[:3]], counts.T)
    np.testing.assert_allclose(get_column(report, "recall")[:3], counts[:, 0] / counts[:, 2])
    assert get_column(report, "objects", "sizes").sum() == counts[:, 2].sum()
    assert get_column(report, "misses", "worst").sum() == (counts[:, 2] - counts[:, 0]).sum()
    assert parse_page().links == ["data:"] * len(report["worst"])
    assert "<b>cat</b>" in parse_page().text


def test_get_label_pairs_counts_a_misclassified_box_once():
    pytest.importorskip("pycocotools")
    from mmwin.evaluation.matching import ImageMatches

    boxes = np.array([[0, 0, 9, 9], [20, 0, 9, 9], [40, 0, 9, 9], [60, 0, 9, 9]], float)
    ground_truth = boxes[:3], np.array([0, 0, 1]), np.full(3, 81), np.zeros(3, bool)
    image_matches = ImageMatches(
        1, *ground_truth, boxes[[0, 1, 3, 2]], np.array([0, 1, 1, 1]), np.array([9, 8, 7, 1])
    )
    assert sorted(image_matches.get_label_pairs(5, background_label=2)) == [
        (0, 0),
        (0, 1),
        (1, 2),
        (2, 1),
    ]


def test_detection_outputs_are_equal_for_dense_and_rle_masks(tmp_path, run_evaluation, write_image):
    from mmwin.structures.rle import encode_mask

    annotation_path, raw_samples = create_random_dataset(tmp_path, image_count=2)
    metric = dict(type="mmwin.CocoMetric", ann_file=annotation_path)
    run_evaluation(
        "mmdet",
        create_detection_samples(raw_samples, write_image),
        metric,
        CLASSES,
        show_dir="whole",
        out="whole.pkl",
    )
    for raw_sample in raw_samples:  # Tiled inference gives RLE masks.
        instances = raw_sample["pred_instances"]
        instances["masks"] = [encode_mask(mask) for mask in instances["masks"].numpy()]
    run_evaluation(
        "mmdet",
        create_detection_samples(raw_samples, write_image),
        metric,
        CLASSES,
        show_dir="tiled",
        out="tiled.pkl",
    )

    for name in ("camera1/1.png", "camera2/1.png"):
        assert (tmp_path / "whole" / name).read_bytes() == (tmp_path / "tiled" / name).read_bytes()
    drawn = np.asarray(Image.open(tmp_path / "whole/camera2/1.png"))
    assert (drawn == get_palette(1)[0]).all(2).any()
    for name in ("whole.pkl", "tiled.pkl"):
        saved = pickle.loads((tmp_path / name).read_bytes())
        assert saved[1]["pred_instances"]["masks"] == instances["masks"]
    assert len(list(tmp_path.glob("report*.html"))) == 2  # The first is kept.


def create_segmentation_samples(write_image, count):
    structures = pytest.importorskip("mmseg.structures")
    rng = np.random.default_rng(0)
    ground_truths = rng.choice([0, 1, 2, 255], (count, 1, 20, 30))
    errors = rng.random(ground_truths.shape) < rng.permutation(count)[:, None, None, None] / count
    predictions = np.where(
        errors | (ground_truths == 255), rng.choice(3, ground_truths.shape), ground_truths
    )
    samples = [
        structures.SegDataSample(
            gt_sem_seg=PixelData(data=torch.tensor(ground_truth)),
            pred_sem_seg=PixelData(data=torch.tensor(prediction)),
            metainfo=dict(img_path=write_image(f"{index // 2}/a.{('png', 'jpg')[index % 2]}")),
        )
        for index, (ground_truth, prediction) in enumerate(
            zip(ground_truths, predictions, strict=True)
        )
    ]
    return ground_truths, predictions, samples


def test_segmentation_report_equals_scikit_learn(run_evaluation, write_image):
    ground_truths, predictions, samples = create_segmentation_samples(
        write_image, WORST_SAMPLE_COUNT + 4
    )
    report = run_evaluation("mmseg", samples, dict(type="IoUMetric"), NAMES)

    pixels = ground_truths[ground_truths != 255], predictions[ground_truths != 255]
    np.testing.assert_equal(
        get_confusion_matrix(report), metrics.confusion_matrix(*pixels, labels=range(4))
    )
    iou = metrics.jaccard_score(*pixels, average=None)
    np.testing.assert_allclose(get_column(report, "IoU"), [*iou, np.nan])
    assert 100 * report["summary"]["mIoU"] == pytest.approx(report["metrics"]["mIoU"], abs=0.005)
    accuracies = [
        (ground_truth == prediction)[ground_truth != 255].mean()
        for ground_truth, prediction in zip(ground_truths, predictions, strict=True)
    ]
    worst = [samples[index].img_path for index in np.argsort(accuracies)[:WORST_SAMPLE_COUNT]]
    assert [entry["image"] for entry in report["worst"]] == worst
    [html_path] = Path(worst[0]).parents[2].rglob("report.html")
    assert worst[0] not in html_path.read_text() and Path(worst[0]).name in html_path.read_text()


def test_output_files_are_distinct_for_equal_stems(tmp_path, run_evaluation, write_image):
    _, predictions, samples = create_segmentation_samples(write_image, 4)
    run_evaluation("mmseg", samples, dict(type="IoUMetric"), NAMES, out="labels", show_dir="shown")
    assert len(list((tmp_path / "shown").rglob("*.png"))) == 4
    for sample, prediction in zip(samples, predictions, strict=True):
        name = Path(sample.img_path).relative_to(tmp_path / "data")
        np.testing.assert_equal(
            np.asarray(Image.open(tmp_path / f"labels/{name}.png")), prediction[0]
        )
    with pytest.raises(MmwinError, match="`out` and `show_dir`"):
        run_evaluation("mmseg", samples, dict(type="IoUMetric"), NAMES, out="both", show_dir="both")


def create_classification_samples(write_image, ground_truths, scores):
    structures = pytest.importorskip("mmpretrain.structures")
    return [
        structures.DataSample(metainfo=dict(img_path=write_image(f"{index}/1.png")))
        .set_gt_label(int(ground_truth))
        .set_pred_score(row)
        .set_pred_label(int(row.argmax()))
        for index, (ground_truth, row) in enumerate(zip(ground_truths, scores, strict=True))
    ]


def test_classification_report_equals_scikit_learn(
    tmp_path, run_evaluation, write_image, parse_page, capsys
):
    rng = np.random.default_rng(0)
    ground_truths = rng.choice(4, 40)
    scores = (
        (rng.random((40, 4)) * 0.7 + 0.2 * np.eye(4)[ground_truths]).round(1).astype(np.float32)
    )
    samples = create_classification_samples(write_image, ground_truths, scores)
    report = run_evaluation("mmpretrain", samples, dict(type="Accuracy"), NAMES, show_dir="shown")

    predicted_labels = scores.argmax(1)
    np.testing.assert_equal(
        get_confusion_matrix(report), metrics.confusion_matrix(ground_truths, predicted_labels)
    )
    actual = [get_column(report, name) for name in ("precision", "recall", "F1", "images")]
    np.testing.assert_allclose(
        actual, metrics.precision_recall_fscore_support(ground_truths, predicted_labels)
    )
    average_precisions = metrics.average_precision_score(
        np.eye(4)[ground_truths], scores, average=None
    )
    np.testing.assert_allclose(get_column(report, "AP"), average_precisions)
    precision, recall, _ = metrics.precision_recall_curve(ground_truths == 2, scores[:, 2])
    line = report["charts"][0]["lines"][2]
    np.testing.assert_allclose(
        line["y"], [precision[:-1][recall[:-1] >= x].max() for x in line["x"]]
    )
    assert report["worst"][0]["score"] == scores.max(1)[predicted_labels != ground_truths].max()

    assert len(list((tmp_path / "shown").rglob("*.png"))) == 40
    assert "script" not in parse_page().tags
    assert {NAMES[0], r"two\nlines", *NAMES[2:]} <= set(parse_page().text)


def test_html_report_limits_curves_for_many_classes(
    tmp_path, run_evaluation, write_image, parse_page
):
    rng = np.random.default_rng(0)
    samples = create_classification_samples(
        write_image, range(60), rng.random((60, 1000), np.float32)
    )
    report = run_evaluation(
        "mmpretrain", samples, dict(type="Accuracy"), [f"c{n}" for n in range(1000)]
    )
    assert len(report["classes"]) == 1000
    assert parse_page().tags.count("polyline") == 20 + 2
    assert (tmp_path / "report.html").stat().st_size < 10**6


def test_restoration_report_equals_scikit_image(tmp_path, run_evaluation):
    psnr = pytest.importorskip("skimage.metrics").peak_signal_noise_ratio
    generator = torch.Generator().manual_seed(0)
    samples = []
    for index, noise in enumerate((0.1, 0.3, 0.02, 0.2)):
        target, error = torch.rand(2, 3, 16, 16, generator=generator) / 2
        images = dict(input=target + error, output=target + noise * error, target=target)
        samples.append(BaseDataElement(metainfo=dict(name=f"scene{index}/a"), **images))
    metric_configs = [dict(type="mmwin.PSNR"), dict(type="mmwin.SSIM")]
    report = run_evaluation("mmwin", samples, metric_configs, show_dir="shown")

    assert [entry["image"][5] for entry in report["worst"]] == list("1302")
    target = samples[1].target.numpy()
    for name, images in {"PSNR": samples[1].output, "PSNR of the input": samples[1].input}.items():
        assert report["worst"][0][name] == pytest.approx(psnr(target, images.numpy(), data_range=1))
    assert report["summary"]["SSIM"] == pytest.approx(report["metrics"]["SSIM"])
    assert Image.open(tmp_path / "shown/scene1/a.png").size == (48, 16)


def test_report_is_skipped_without_labels(tmp_path, run_evaluation, write_image):
    _, _, samples = create_segmentation_samples(write_image, 2)
    for sample in samples:
        del sample.gt_sem_seg
    metric = dict(type="IoUMetric", format_only=True, output_dir=str(tmp_path / "labels"))
    assert run_evaluation("mmseg", samples, metric, NAMES) is None

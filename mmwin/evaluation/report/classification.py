"""The report of a classifier."""

from collections import Counter
from typing import Any

import numpy as np
from PIL import Image

from mmwin.evaluation.report.builder import (
    CURVE_POINT_COUNT,
    Chart,
    ChartLine,
    ConfusionMatrix,
    ReportBuilder,
    ReportData,
    SampleResult,
    divide_or_nan,
    select_worst_samples,
)
from mmwin.evaluation.tables import compute_nanmean
from mmwin.structures.results.classification import ClassificationResult
from mmwin.visualization.canvas import Canvas
from mmwin.visualization.palette import get_palette

VISUALIZATION_SIDE_RANGE = (320, 480)


class ClassificationReportBuilder(ReportBuilder):
    def evaluate_sample(self, sample: Any) -> SampleResult | None:
        is_multi_label = any("MultiLabel" in type(metric).__name__ for metric in self.metrics)
        if is_multi_label or "pred_score" not in sample or len(sample.get("gt_label", ())) != 1:
            return None
        scores, true_label = sample.pred_score.float().cpu().numpy(), int(sample.gt_label)
        predicted_label, path = int(scores.argmax()), sample.get("img_path")
        result = SampleResult(
            path or f"image {sample.get('sample_idx')}", data=(true_label, scores)
        )
        if predicted_label != true_label:
            result.error_score, result.visualization_data = float(scores[predicted_label]), path
            names = dict(
                true=self.classes.get_name(true_label),
                predicted=self.classes.get_name(predicted_label),
            )
            result.metrics = dict(**names, score=result.error_score)
        return result

    def build_report(self, samples: list[SampleResult]) -> ReportData:
        true_labels = np.array([sample.data[0] for sample in samples])
        scores = np.stack([sample.data[1] for sample in samples], axis=1)  # (classes, images)
        predicted_labels, names = (
            scores.argmax(0),
            [self.classes.get_name(i) for i in range(len(scores))],
        )
        confusion = ConfusionMatrix(
            names, Counter(zip(true_labels.tolist(), predicted_labels.tolist(), strict=True))
        )
        curves = [
            _compute_precision_recall(row, true_labels == label) for label, row in enumerate(scores)
        ]
        average_precisions = np.array([average_precision for average_precision, _ in curves])
        recalls, colors = np.linspace(0, 1, CURVE_POINT_COUNT), self.classes.get_colors(len(names))
        rows = zip(names, curves, colors, strict=True)
        lines = [ChartLine(name, recalls, curve, color) for name, (_, curve), color in rows]
        class_metrics = confusion.compute_metrics()
        summary = {
            "accuracy": (predicted_labels == true_labels).mean(),
            "mean recall": compute_nanmean(class_metrics["recall"]),
            "mean F1": compute_nanmean(class_metrics["F1"]),
            "mAP": compute_nanmean(average_precisions),
        }
        return ReportData(
            summary,
            select_worst_samples(samples),
            "These are the misclassified images with the highest scores.",
            classes={
                "class": names,
                "images": confusion.compute_totals()[1],
                **class_metrics,
                "AP": average_precisions,
            },
            charts=[
                Chart(
                    "Precision and recall, each class against the rest",
                    "recall",
                    "precision",
                    lines,
                ),
                _create_threshold_chart(scores.max(0), predicted_labels == true_labels),
            ],
            confusion=confusion,
        )

    def draw_errors(self, sample: SampleResult) -> Image.Image:
        return Canvas(
            self.load_image(sample.visualization_data), VISUALIZATION_SIDE_RANGE
        ).render_image()

    def create_result(self, sample: Any, image: np.ndarray) -> ClassificationResult:
        scores, labels = sample.pred_score.float().cpu().numpy(), sample.pred_label.cpu().numpy()
        return ClassificationResult(image, self.classes, scores, labels)


def _compute_precision_recall(
    scores: np.ndarray, is_positive: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return one class's average precision, and its interpolated precision at each recall."""
    if not is_positive.any():
        return np.nan, np.full(CURVE_POINT_COUNT, np.nan)
    thresholds = np.sort(scores[is_positive])
    true_positive_counts = len(thresholds) - np.searchsorted(thresholds, thresholds)
    precision = true_positive_counts / (len(scores) - np.searchsorted(np.sort(scores), thresholds))
    required_counts = (
        np.ceil(np.linspace(0, 1, CURVE_POINT_COUNT) * len(true_positive_counts))
        .astype(int)
        .clip(1)
    )
    return precision.mean(), np.maximum.accumulate(precision)[-required_counts]


def _create_threshold_chart(confidence: np.ndarray, is_correct: np.ndarray) -> Chart:
    thresholds = np.linspace(0, 1, CURVE_POINT_COUNT)
    is_confident = confidence >= thresholds[:, None]
    curves = {
        "accuracy on those": divide_or_nan((is_confident & is_correct).sum(1), is_confident.sum(1)),
        "share of images": is_confident.mean(1),
    }
    rows = zip(curves.items(), get_palette(2), strict=True)
    lines = [ChartLine(name, thresholds, y, color) for (name, y), color in rows]
    return Chart("Images whose score reaches a threshold", "score threshold", "share", lines)

"""The report of a detector, built from the results of `mmwin.CocoMetric`."""

from collections import Counter
from typing import Any

import numpy as np
from PIL import Image

from mmwin.evaluation.matching import MIN_IOU, ImageMatches, ThresholdCurve
from mmwin.evaluation.report.builder import (
    CURVE_POINT_COUNT,
    VISUALIZATION_SIDE_RANGE,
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
from mmwin.predict.detection import DEFAULT_SCORE_THR
from mmwin.structures.masks import Mask
from mmwin.structures.results.detection import MAX_CAPTIONS, DetectionResult
from mmwin.structures.rle import compress_rle
from mmwin.visualization.canvas import Canvas
from mmwin.visualization.palette import get_palette

MAX_AREA_BY_SIZE = {
    "small, under 32² pixels": 32**2,
    "medium": 96**2,
    "large, from 96² pixels": np.inf,
}
PREFIX_BY_IOU_TYPE = dict(bbox="", segm="mask ")
TRUE_POSITIVE_COLOR = (0, 200, 110)
FALSE_POSITIVE_COLOR = (255, 40, 40)
FALSE_NEGATIVE_COLOR = (255, 225, 0)


class DetectionReportBuilder(ReportBuilder):
    dump_metric_type = "mmwin.DumpDetResults"

    @property
    def coco_metric(self) -> Any:
        return next(
            (metric for metric in self.metrics if getattr(metric, "has_curves", False)), None
        )

    @property
    def threshold(self) -> float:
        """The score threshold that prediction uses. It never depends on the test data."""
        return DEFAULT_SCORE_THR if self.score_thr is None else self.score_thr

    def evaluate_sample(self, sample: Any) -> SampleResult | None:
        return (
            SampleResult(sample.get("img_path"), data=sample.img_id) if self.coco_metric else None
        )

    def build_report(self, samples: list[SampleResult]) -> ReportData:
        images, names = self.coco_metric.match_images(), self.coco_metric.classes
        curve = ThresholdCurve.from_matches(images)
        threshold = self.threshold
        pairs = (pair for image in images for pair in image.get_label_pairs(threshold, len(names)))
        confusion = ConfusionMatrix([*names, "(background)"], Counter(pairs))
        true_positive_counts, true_counts, predicted_counts = (
            totals[:-1] for totals in confusion.compute_totals()
        )
        summary = self._compute_average_precisions(slice(None)) | dict(
            threshold=threshold,
            precision=divide_or_nan(true_positive_counts.sum(), predicted_counts.sum()),
            recall=divide_or_nan(true_positive_counts.sum(), true_counts.sum()),
        )
        summary["mean F1"] = compute_nanmean(
            confusion.compute_metrics()["F1"][:-1][true_counts > 0]
        )
        rows = [self._compute_average_precisions([label]) for label in range(len(names))]
        class_columns = {"class": names, "objects": true_counts}
        class_columns |= {key: [row[key] for row in rows] for key in rows[0]}
        class_columns |= {key: values[:-1] for key, values in confusion.compute_metrics().items()}
        return ReportData(
            summary,
            self._select_worst_images(images, {sample.data: sample.name for sample in samples}),
            "False negatives (misses) are yellow and dashed, false positives (false alarms) are "
            "red, and true positives are green.",
            classes=class_columns,
            sizes=self._create_size_table(images),
            charts=[*self._create_precision_recall_charts(), _create_threshold_chart(curve)],
            confusion=confusion,
            notes=self._create_notes(),
        )

    def _compute_average_precisions(self, labels: list[int] | slice) -> dict[str, float]:
        return {
            PREFIX_BY_IOU_TYPE[iou_type] + name: value
            for iou_type in self.coco_metric.curves
            for name, value in self.coco_metric.compute_summary(iou_type, labels).items()
            if name in ("mAP", "mAP_50", "mAP_75")
        }

    def _create_notes(self) -> list[str]:
        source = (
            "is the fixed default, as the checkpoint has no validation threshold"
            if self.score_thr is None
            else "was chosen in validation and is stored in the checkpoint"
        )
        return [
            f"Precision, recall, F1 and the confusions count boxes with an IoU of {MIN_IOU} or "
            f"more, at the score threshold {self.threshold:.3f}, which {source}."
        ]

    def _create_size_table(self, images: list[ImageMatches]) -> dict[str, Any]:
        areas = np.concatenate([image.true_areas[~image.is_crowd] for image in images])
        sizes = np.searchsorted(list(MAX_AREA_BY_SIZE.values()), areas, side="right")
        columns: dict[str, Any] = dict(
            size=list(MAX_AREA_BY_SIZE), objects=np.bincount(sizes, minlength=3)
        )
        for iou_type in self.coco_metric.curves:
            summary = self.coco_metric.compute_summary(iou_type)
            columns[f"{PREFIX_BY_IOU_TYPE[iou_type]}mAP"] = [
                summary[f"mAP_{size}"] for size in "sml"
            ]
            columns[f"{PREFIX_BY_IOU_TYPE[iou_type]}AR"] = [
                summary[f"AR_{size}@1000"] for size in "sml"
            ]
        return columns

    def _create_precision_recall_charts(self) -> list[Chart]:
        charts, names = [], self.coco_metric.classes
        for iou_type, curves in self.coco_metric.curves.items():
            precision = curves.precision[max(curves.precision)][0, ..., 0].T
            rows = zip(names, precision, self.classes.get_colors(len(names)), strict=True)
            lines = [
                ChartLine(name, np.linspace(0, 1, len(y)), y, color) for name, y, color in rows
            ]
            prefix = PREFIX_BY_IOU_TYPE[iou_type] or "box "
            title = f"{prefix}precision and recall at IoU {curves.ious[0]:g}"
            charts.append(Chart(title[0].upper() + title[1:], "recall", "precision", lines))
        return charts

    def _select_worst_images(
        self, images: list[ImageMatches], paths: dict[int, str]
    ) -> list[SampleResult]:
        samples = []
        for image in images:
            false_positive_count, false_negative_count = map(len, image.find_errors(self.threshold))
            metrics = {"misses": false_negative_count, "false alarms": false_positive_count}
            if false_positive_count + false_negative_count:
                samples.append(
                    SampleResult(
                        paths[image.image_id],
                        false_positive_count + false_negative_count,
                        metrics,
                        visualization_data=image,
                    )
                )
        return select_worst_samples(samples)

    def draw_errors(self, sample: SampleResult) -> Image.Image:
        image, names = sample.visualization_data, self.coco_metric.classes
        canvas = Canvas(self.load_image(sample.name), VISUALIZATION_SIDE_RANGE)
        false_positives, false_negatives = image.find_errors(self.threshold)
        shows_captions = sample.error_score <= MAX_CAPTIONS
        for index in false_negatives:
            caption = names[image.true_labels[index]] * shows_captions
            canvas.draw_box(
                _convert_to_xyxy(image.true_boxes[index]),
                caption,
                FALSE_NEGATIVE_COLOR,
                dashed=True,
            )
        for index in false_positives:
            caption = f"{names[image.labels[index]]} {image.scores[index]:.0%}" * shows_captions
            canvas.draw_box(_convert_to_xyxy(image.boxes[index]), caption, FALSE_POSITIVE_COLOR)
        for box in image.boxes[image.is_true_positive & (image.scores >= self.threshold)]:
            canvas.draw_box(_convert_to_xyxy(box), "", TRUE_POSITIVE_COLOR)
        return canvas.render_image()

    def create_result(self, sample: Any, image: np.ndarray) -> DetectionResult:
        from pycocotools.mask import decode

        instances = sample.pred_instances
        instances = instances[instances.scores >= self.threshold].numpy()
        masks = [
            Mask.from_array(
                decode(compress_rle(mask)).view(bool) if isinstance(mask, dict) else mask
            )
            for mask in instances.get("masks", ())
        ]
        return DetectionResult(
            image, self.classes, instances.bboxes, instances.scores, instances.labels, masks
        )


def _convert_to_xyxy(box: np.ndarray) -> np.ndarray:
    x, y, width, height = box
    return np.array([x, y, x + width, y + height])


def _create_threshold_chart(curve: ThresholdCurve) -> Chart:
    thresholds = np.linspace(0, 1, CURVE_POINT_COUNT)
    # The number of distinct scores at or above each threshold.
    score_counts = np.searchsorted(-curve.scores, -thresholds, side="right")
    curves = {
        "precision": (np.nan, curve.precision),
        "recall": (0, curve.recall),
        "mean F1": (0, curve.f1),
    }
    lines = [
        ChartLine(name, thresholds, np.append(*values)[score_counts], color)
        for (name, values), color in zip(curves.items(), get_palette(3), strict=True)
    ]
    return Chart("All classes, by score threshold", "score threshold", "score", lines)

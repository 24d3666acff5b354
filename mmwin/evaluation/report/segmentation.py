"""The report of a segmentor. Only labeled pixels are counted."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmwin.evaluation.report.builder import (
    Chart,
    ConfusionMatrix,
    ReportBuilder,
    ReportData,
    SampleResult,
    create_quantile_line,
    divide_or_nan,
    select_worst_samples,
    stack_horizontally,
)
from mmwin.evaluation.tables import compute_nanmean
from mmwin.images import write_png
from mmwin.structures.results.segmentation import SegmentationResult
from mmwin.visualization.canvas import Canvas
from mmwin.visualization.palette import get_palette

ERROR_COLOR = (255, 0, 0)
PANEL_SIDE_RANGE = (384, 512)


class SegmentationReportBuilder(ReportBuilder):
    prints_class_table = False
    saves_predictions = True

    def evaluate_sample(self, sample: Any) -> SampleResult | None:
        if "gt_sem_seg" not in sample or "pred_sem_seg" not in sample or not self.classes.names:
            return None
        true_labels, predicted_labels = (
            _get_labels(sample.gt_sem_seg),
            _get_labels(sample.pred_sem_seg),
        )
        class_count = len(self.classes.names)
        if predicted_labels.max() >= class_count:  # The dataset lacks a predicted class.
            return None
        ignore_indices = [
            metric.ignore_index for metric in self.metrics if hasattr(metric, "ignore_index")
        ]
        is_labeled = (true_labels < class_count) & (true_labels != next(iter(ignore_indices), 255))
        cells = np.bincount(
            (true_labels.astype(np.int32) * class_count + predicted_labels)[is_labeled]
        )
        counts = {
            divmod(int(cell), class_count): int(cells[cell]) for cell in np.flatnonzero(cells)
        }
        error_count = sum(
            pixel_count for (true, predicted), pixel_count in counts.items() if true != predicted
        )
        error_rate = error_count / max(int(cells.sum()), 1)
        visualization_data = (true_labels, predicted_labels, is_labeled) if error_count else None
        accuracy = {"pixel accuracy": 1 - error_rate if counts else np.nan}
        return SampleResult(
            sample.get("img_path"), error_rate, accuracy, counts, visualization_data
        )

    def build_report(self, samples: list[SampleResult]) -> ReportData:
        counts: Counter[tuple[int, int]] = Counter()
        for sample in samples:
            counts.update(sample.data)
        confusion = ConfusionMatrix(self.classes.names, counts)
        true_positive_counts, true_counts, predicted_counts = confusion.compute_totals()
        iou, class_metrics = (
            divide_or_nan(
                true_positive_counts, true_counts + predicted_counts - true_positive_counts
            ),
            confusion.compute_metrics(),
        )
        summary = {
            "mIoU": compute_nanmean(iou),
            "pixel accuracy": divide_or_nan(true_positive_counts.sum(), true_counts.sum()),
            "mean recall": compute_nanmean(class_metrics["recall"]),
        }
        accuracies = [sample.metrics["pixel accuracy"] for sample in samples]
        line = create_quantile_line("pixel accuracy", accuracies, *get_palette(1))
        return ReportData(
            summary,
            select_worst_samples(samples),
            "Each row shows the ground truth, the prediction, and the misclassified pixels in red.",
            classes={"class": confusion.labels, "pixels": true_counts, "IoU": iou, **class_metrics},
            charts=[Chart("Images, from worst to best", "share of images", line.name, [line])],
            confusion=confusion,
        )

    def draw_errors(self, sample: SampleResult) -> Image.Image:
        true_labels, predicted_labels, is_labeled = sample.visualization_data
        image, class_count = self.load_image(sample.name), len(self.classes.names)
        panels = [Canvas(image, PANEL_SIDE_RANGE) for _ in range(3)]
        colors = [*self.classes.get_colors(class_count), (0, 0, 0)]
        panels[0].draw_label_map(np.where(is_labeled, true_labels, np.uint16(class_count)), colors)
        SegmentationResult(image, self.classes, predicted_labels).draw_on(panels[1])
        panels[2].draw_mask(is_labeled & (true_labels != predicted_labels), ERROR_COLOR)
        return stack_horizontally([panel.render_image() for panel in panels])

    def create_result(self, sample: Any, image: np.ndarray) -> SegmentationResult:
        return SegmentationResult(image, self.classes, _get_labels(sample.pred_sem_seg))

    def save_prediction(self, sample: Any, path: Path) -> None:
        """Write the labels with the values of the dataset's masks, as MMSegmentation does."""
        labels = _get_labels(sample.pred_sem_seg) + bool(sample.get("reduce_zero_label"))
        write_png(path, labels.astype(np.uint8 if labels.max() < 256 else np.uint16)[..., None])


def _get_labels(pixel_data: Any) -> np.ndarray:
    return pixel_data.data[0].cpu().numpy().astype(np.uint16)

"""The base class of each task's report builder, and the data that a report contains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmwin.images import PixelFormat, read_image
from mmwin.structures.results.base import ClassMetadata, PredictionResult
from mmwin.visualization.palette import Color

Columns = Mapping[str, Sequence[Any] | np.ndarray]
"""A table by column. The first column holds the row names. NaN is an undefined metric."""
WORST_SAMPLE_COUNT = 12
"""The number of images with the highest error that a report shows."""
VISUALIZATION_SIDE_RANGE = (512, 900)
CURVE_POINT_COUNT = 101


@dataclass
class ChartLine:
    name: str
    x: np.ndarray
    y: np.ndarray
    colour: Color  # The field names are keys of report.json.


@dataclass
class Chart:
    title: str
    x_label: str
    y_label: str
    lines: list[ChartLine]
    x_range: tuple[float, float] = (0, 1)
    y_range: tuple[float, float] = (0, 1)


@dataclass
class ConfusionMatrix:
    """A sparse matrix: `counts` maps (true, predicted) indices of `labels` to nonzero counts."""

    labels: list[str]
    counts: dict[tuple[int, int], int]

    def compute_totals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the per-label counts of true positives, ground truths and predictions."""
        true_positive_counts, true_counts, predicted_counts = np.zeros(
            (3, len(self.labels)), np.int64
        )
        for (row, column), count in self.counts.items():
            true_positive_counts[row] += count * (row == column)
            true_counts[row] += count
            predicted_counts[column] += count
        return true_positive_counts, true_counts, predicted_counts

    def compute_metrics(self) -> dict[str, np.ndarray]:
        """Return the per-label precision, recall and F1."""
        true_positive_counts, true_counts, predicted_counts = self.compute_totals()
        return dict(
            precision=divide_or_nan(true_positive_counts, predicted_counts),
            recall=divide_or_nan(true_positive_counts, true_counts),
            F1=divide_or_nan(2 * true_positive_counts, true_counts + predicted_counts),
        )


@dataclass
class SampleResult:
    """The evaluation of one test image.

    Attributes:
        name: The image's path, or its name if it has none.
        error_score: Ranks the images; the highest is the worst.
        metrics: The values that the report shows with the image.
        data: The task's input to `ReportBuilder.build_report`.
        visualization_data: The task's input to `ReportBuilder.draw_errors`. Only the
            `WORST_SAMPLE_COUNT` samples with the highest `error_score` keep it.
    """

    name: str
    error_score: float = 0
    metrics: dict[str, Any] = field(default_factory=dict)
    data: Any = None
    visualization_data: Any = None


@dataclass
class ReportData:
    summary: dict[str, Any]
    worst_samples: list[SampleResult]
    worst_caption: str
    classes: Columns | None = None
    sizes: Columns | None = None
    charts: list[Chart] = field(default_factory=list)
    confusion: ConfusionMatrix | None = None
    notes: list[str] = field(default_factory=list)


class ReportBuilder:
    """Builds a task's report.

    `evaluate_sample` runs on every rank. `build_report` runs on rank 0, with all ranks' results.
    """

    prints_class_table = True
    """False if the upstream metric prints per-class results itself."""
    dump_metric_type = "DumpResults"
    """The metric that pickles the predictions."""
    saves_predictions = False
    """Whether `save_prediction` is implemented."""

    def __init__(
        self,
        metrics: Sequence[Any],
        classes: ClassMetadata,
        pixel_format: PixelFormat | None = None,
        score_thr: float | None = None,
    ) -> None:
        self.metrics, self.classes = metrics, classes
        self.pixel_format, self.score_thr = pixel_format, score_thr

    def evaluate_sample(self, sample: Any) -> SampleResult | None:
        """Evaluate one data sample. Return None if it cannot be evaluated."""
        raise NotImplementedError

    def build_report(self, samples: list[SampleResult]) -> ReportData:
        """Aggregate the results of all `samples`."""
        raise NotImplementedError

    def draw_errors(self, sample: SampleResult) -> Image.Image:
        """Visualize the errors in one of the worst samples."""
        raise NotImplementedError

    def draw_prediction(self, sample: Any, inputs: Any) -> Image.Image:
        """Visualize a prediction. `inputs`, `(C, H, W)` BGR, is used if there is no `img_path`."""
        if path := sample.get("img_path"):
            return self.create_result(sample, self.load_image(path)).draw()
        return self.create_result(sample, inputs.permute(1, 2, 0).flip(2).numpy()).draw()

    def create_result(self, sample: Any, image: np.ndarray) -> PredictionResult:
        """Convert the prediction in a data sample to the task's result type."""
        raise NotImplementedError

    def save_prediction(self, sample: Any, path: Path) -> None:
        """Write a prediction as a PNG file."""
        raise NotImplementedError

    def load_image(self, path: str) -> np.ndarray:
        pixels = read_image(path)
        return self.pixel_format.convert(pixels, path) if self.pixel_format else pixels


def divide_or_nan(numerator: Any, denominator: Any) -> np.ndarray:
    return np.divide(
        numerator,
        denominator,
        out=np.full(np.shape(numerator), np.nan),
        where=np.asarray(denominator) > 0,
    )


def select_worst_samples(samples: Sequence[SampleResult]) -> list[SampleResult]:
    """Return the samples with the highest `error_score` that have `visualization_data`."""
    drawable = (sample for sample in samples if sample.visualization_data is not None)
    return sorted(drawable, key=lambda sample: -sample.error_score)[:WORST_SAMPLE_COUNT]


def create_quantile_line(name: str, values: Sequence[float], color: Color) -> ChartLine:
    """Return the quantile function of the finite `values` as a chart line."""
    quantiles = np.linspace(0, 1, CURVE_POINT_COUNT)
    finite_values = [value for value in values if np.isfinite(value)] or [np.nan]
    return ChartLine(name, quantiles, np.quantile(finite_values, quantiles), color)


def stack_horizontally(panels: Sequence[Image.Image]) -> Image.Image:
    return Image.fromarray(np.hstack([np.asarray(panel) for panel in panels]))

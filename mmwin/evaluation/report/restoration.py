"""The report of a restorer, built from its metrics' per-image results."""

from typing import Any

import numpy as np
from PIL import Image

from mmwin.evaluation.metrics.restoration import PSNR, ImageMetric
from mmwin.evaluation.report.builder import (
    Chart,
    ReportBuilder,
    ReportData,
    SampleResult,
    create_quantile_line,
    select_worst_samples,
)
from mmwin.images import convert_channels, quantize, to_array
from mmwin.visualization.canvas import Canvas
from mmwin.visualization.palette import get_palette

VISUALIZATION_SIDE_RANGE = (768, 1536)


class RestorationReportBuilder(ReportBuilder):
    sample_count = 0

    def evaluate_sample(self, sample: Any) -> SampleResult | None:
        metrics: dict[str, float] = {}
        for metric in self.metrics:
            if isinstance(metric, ImageMetric):
                prefix = f"{metric.prefix}/" if metric.prefix else ""
                metrics |= {
                    prefix + name: value
                    for name, value in metric.results[self.sample_count].items()
                }
            if isinstance(metric, PSNR) and sample.input.shape == sample.target.shape:
                input_metric = PSNR(metric.space)
                input_metric.process(
                    {}, [dict(name=sample.name, output=sample.input, target=sample.target)]
                )
                metrics[f"{prefix}PSNR of the input"] = input_metric.results[0]["PSNR"]
        self.sample_count += 1
        if not metrics:
            return None
        return SampleResult(
            sample.name, -next(iter(metrics.values())), metrics, visualization_data=sample.cpu()
        )

    def build_report(self, samples: list[SampleResult]) -> ReportData:
        scores = {name: [sample.metrics[name] for sample in samples] for name in samples[0].metrics}
        charts = []
        for metric_name in ("PSNR", "SSIM"):
            names = [name for name in scores if metric_name in name]
            rows = zip(names, get_palette(len(names)), strict=True)
            lines = [create_quantile_line(name, scores[name], color) for name, color in rows]
            if finite_values := [y for line in lines for y in line.y if np.isfinite(y)]:
                step = 5 if metric_name == "PSNR" else 0.05
                y_range = min(finite_values) // step * step, (max(finite_values) // step + 1) * step
                title = f"{metric_name} of the images, from worst to best"
                charts.append(Chart(title, "share of images", metric_name, lines, y_range=y_range))
        return ReportData(
            {name: np.mean(values) for name, values in scores.items()},
            select_worst_samples(samples),
            "Each row shows the input, the output and the target.",
            charts=charts,
        )

    def draw_errors(self, sample: SampleResult) -> Image.Image:
        return Canvas(
            np.asarray(self.draw_prediction(sample.visualization_data, None)),
            VISUALIZATION_SIDE_RANGE,
        ).render_image()

    def draw_prediction(self, sample: Any, inputs: Any) -> Image.Image:
        """Draw the input, the output and the target side by side, at full size."""
        channels = 3 if len(sample.output) >= 3 else 1  # Draw only the first of stacked views.
        panels = [sample.get(key) for key in ("input", "output", "target") if key in sample]
        pixels = np.hstack([quantize(to_array(panel[:channels].clamp(0, 1))) for panel in panels])
        return Image.fromarray(convert_channels(pixels, 3))

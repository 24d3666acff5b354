"""Render the report as one self-contained HTML page without scripts. Jinja escapes all values."""

import base64
import io
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jinja2 import Environment, StrictUndefined  # Installed with PyTorch.
from PIL import Image

from mmwin.evaluation.tables import format_cell
from mmwin.structures.results.base import JsonDict

TEMPLATE_PATH = Path(__file__).with_name("report.html.jinja")
MAX_CHART_LINES = 20
MAX_MATRIX_LABELS = 24
PLOT_SIZE = 400, 280  # The width and height inside a chart's axes.


def render_html(
    report: JsonDict, visualizations: Sequence[Image.Image | None], worst_caption: str
) -> str:
    """Return the HTML page.

    Args:
        report: The contents of `report.json`.
        visualizations: An image, or None, for each entry of `report["worst"]`.
        worst_caption: The text that explains those images.
    """
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["format_cell"] = format_cell
    worst_samples = [
        dict(metrics=sample, name=_shorten_path(sample["image"]), **_embed_image(visualization))
        for sample, visualization in zip(report["worst"], visualizations, strict=True)
    ]
    return environment.from_string(TEMPLATE_PATH.read_text(encoding="utf-8")).render(
        report,
        plot_size=PLOT_SIZE,
        charts=[_lay_out_chart(chart) for chart in report["charts"]],
        matrix=report["confusion"] and _lay_out_matrix(**report["confusion"]),
        worst_samples=worst_samples,
        worst_caption=worst_caption,
    )


def _shorten_path(path: str) -> str:
    """Keep the file name and its parent, so that a shared page does not reveal local paths."""
    return "/".join(Path(path).parts[-2:])


def _embed_image(image: Image.Image | None) -> JsonDict:
    if image is None:
        return dict(source=None, width=0, is_wide=False)
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=85, subsampling=0)
    source = f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return dict(source=source, width=image.width, is_wide=image.width > 2 * image.height)


def _lay_out_chart(chart: JsonDict) -> JsonDict:
    """Add SVG coordinates. Of more than `MAX_CHART_LINES` lines, keep the lowest."""
    lines = []
    for line in chart["lines"]:
        x, y = np.array([line["x"], line["y"]], float)
        if (is_defined := ~np.isnan(y)).any():
            svg_x = np.interp(x[is_defined], chart["x_range"], (0, PLOT_SIZE[0]))
            svg_y = np.interp(y[is_defined], chart["y_range"], (PLOT_SIZE[1], 0))
            points = " ".join(
                f"{point_x:.1f},{point_y:.1f}"
                for point_x, point_y in zip(svg_x, svg_y, strict=True)
            )
            color = f"#{bytes(line['colour']).hex()}"
            lines.append(dict(name=line["name"], points=points, color=color, mean_y=svg_y.mean()))
    ordered_lines = (
        lines if len(lines) <= MAX_CHART_LINES else sorted(lines, key=lambda line: -line["mean_y"])
    )
    ticks = {
        f"{axis}_ticks": np.quantile(chart[f"{axis}_range"], np.arange(6) / 5) for axis in "xy"
    }
    return chart | ticks | dict(lines=ordered_lines[:MAX_CHART_LINES], count=len(lines))


def _lay_out_matrix(labels: list[str], cells: list[list[int]]) -> JsonDict:
    """Return rows of (count, fraction of the row) for the labels with the most errors."""
    counts = {(true, predicted): count for true, predicted, count in cells}
    totals: Counter[int] = Counter()
    error_counts: Counter[int] = Counter()
    for (true, predicted), count in counts.items():
        totals[true] += count
        for label in (true, predicted):
            error_counts[label] += count * (true != predicted)
    shown_labels = sorted(label for label, _ in error_counts.most_common(MAX_MATRIX_LABELS))
    rows = [
        [
            (count := counts.get((true, predicted), 0), count / (totals[true] or 1))
            for predicted in shown_labels
        ]
        for true in shown_labels
    ]
    return dict(
        labels=[labels[label] for label in shown_labels], rows=rows, count=len(error_counts)
    )

"""Plot the losses and metrics of several training runs in one figure."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from mmwin.errors import InvalidArgumentError, escape_control_characters
from mmwin.experiments.comparison import RunGroup
from mmwin.utils import output_ownership

PLOT_OUTPUT = "comparison plot"  # the output type in the plot's ownership record
DEFAULT_PLOT_PATH = Path("compare.png")
MAX_COLUMN_COUNT = 3
LINE_STYLES: tuple[Any, ...] = ("-", "--", ":", "-.")
MAX_MARKER_COUNT = 30


def resolve_plot_path(plot_path: Path | None) -> Path:
    """Return `plot_path` if it is a writable image, or a writable default path if it is None."""
    if plot_path is None:
        return output_ownership.find_writable_path(DEFAULT_PLOT_PATH, PLOT_OUTPUT)
    if plot_path.suffix.lower()[1:] not in FigureCanvasBase.get_supported_filetypes():
        raise InvalidArgumentError(
            f"`plot_path` is {plot_path}, whose suffix is no image format. Use .png, .pdf or .svg."
        )
    output_ownership.require_writable(plot_path, PLOT_OUTPUT)
    return plot_path


def draw_curves(groups: Sequence[RunGroup], metric_names: Sequence[str]) -> Figure:
    """Return a figure with a panel for the loss and for each metric, and a color for each group."""
    titles = ["Training loss", *metric_names]
    column_count = min(len(titles), MAX_COLUMN_COUNT)
    row_count = math.ceil(len(titles) / column_count)
    figure = Figure(figsize=(5 * column_count, 4 * row_count + 0.4), layout="constrained")
    axes = [figure.add_subplot(row_count, column_count, i + 1) for i in range(len(titles))]
    handles = []
    for index, group in enumerate(groups):
        color = f"C{index}"
        line_style = LINE_STYLES[index % len(LINE_STYLES)]  # Equal curves both stay visible.
        handles.append(Line2D([], [], color=color, linestyle=line_style))
        for run in group.runs:
            curves = [list(run.losses.items()), *map(run.get_curve, metric_names)]
            for axis, curve in zip(axes, curves, strict=True):
                if curve:
                    axis.plot(
                        *zip(*curve, strict=True),
                        color=color,
                        linestyle=line_style,
                        marker="." if len(curve) <= MAX_MARKER_COUNT else "",
                        alpha=0.8,
                    )
    for axis, title in zip(axes, titles, strict=True):
        axis.set_title(escape_control_characters(title), parse_math=False)
        axis.set_xlabel("iteration")
        axis.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axis.grid(alpha=0.3)
    # The names are set afterwards, because a legend omits a label that starts with an underscore.
    legend = figure.legend(
        handles, ["run"] * len(groups), loc="outside lower center", ncols=column_count
    )
    for text, group in zip(legend.get_texts(), groups, strict=True):
        suffix = f" ({len(group.runs)} runs)" if len(group.runs) > 1 else ""
        text.set(text=escape_control_characters(group.name) + suffix, parse_math=False)
    return figure


def save_curves(groups: Sequence[RunGroup], metric_names: Sequence[str], plot_path: Path) -> None:
    with output_ownership.write_owned_file(plot_path, PLOT_OUTPUT) as partial_path:
        draw_curves(groups, metric_names).savefig(partial_path, dpi=120)

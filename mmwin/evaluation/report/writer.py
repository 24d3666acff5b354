"""Write the same report data as a text table, as JSON and as HTML."""

import json
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmwin.errors import MmwinError
from mmwin.evaluation.report.builder import Columns, ReportBuilder, ReportData, SampleResult
from mmwin.evaluation.report.html import render_html
from mmwin.evaluation.tables import format_table
from mmwin.utils import output_ownership

MAX_PRINTED_CLASSES = 100
OUTPUT_TYPE = "report"  # Identifies report files in the ownership records.


def format_class_table(classes: Columns) -> str:
    """Format the per-class table. Above `MAX_PRINTED_CLASSES`, show only the worst classes."""
    names, _, scores, *_ = classes.values()
    if len(names) <= MAX_PRINTED_CLASSES:
        return format_table(classes)
    row_indices = np.argsort(scores, kind="stable")[: MAX_PRINTED_CLASSES // 5]
    table = format_table(
        {name: [column[index] for index in row_indices] for name, column in classes.items()}
    )
    return f"{table}\nThese are the worst of {len(names):,} classes. The report lists all."


def write_report(
    output_directory: Path, header: Mapping[str, Any], report: ReportData, builder: ReportBuilder
) -> Path:
    """Write `report.json` and `report.html`, and return the path of the latter.

    The names get a number if files that mmwin does not own already have them.

    Args:
        output_directory: The directory to write to.
        header: The first entries of `report.json`: the task, the checkpoint and so on.
        report: The result of `builder.build_report`.
        builder: Draws the worst samples.
    """
    contents = _convert_to_json({**header, **_serialize_report(report)})
    visualizations = [_try_draw_errors(builder, sample) for sample in report.worst_samples]
    texts = {
        ".json": json.dumps(contents, allow_nan=False),
        ".html": render_html(contents, visualizations, report.worst_caption),
    }
    stem = next(
        stem
        for stem in output_ownership.iter_numbered_paths(output_directory / "report")
        if all(
            output_ownership.is_writable(stem.with_suffix(suffix), OUTPUT_TYPE) for suffix in texts
        )
    )
    _back_up_files([stem.with_suffix(suffix) for suffix in texts])
    for suffix, text in texts.items():
        path = stem.with_suffix(suffix)
        with output_ownership.write_owned_file(
            path, OUTPUT_TYPE, "Use another --work-dir."
        ) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8", errors="replace")
    return stem.with_suffix(".html")


def _serialize_report(report: ReportData) -> dict[str, Any]:
    confusion = report.confusion and dict(
        labels=report.confusion.labels,
        cells=[[*pair, count] for pair, count in sorted(report.confusion.counts.items())],
    )
    return dict(
        notes=report.notes,
        summary=report.summary,
        classes=_convert_to_rows(report.classes),
        sizes=_convert_to_rows(report.sizes),
        charts=[asdict(chart) for chart in report.charts],
        confusion=confusion,
        worst=[dict(image=sample.name, **sample.metrics) for sample in report.worst_samples],
    )


def _convert_to_rows(columns: Columns | None) -> list[dict[str, Any]]:
    columns = columns or {}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _convert_to_json(value: Any) -> Any:
    """Convert `value` to JSON types, with None for NaN and infinity."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json(item) for item in value]
    return None if isinstance(value, float) and not abs(value) < np.inf else value


def _try_draw_errors(builder: ReportBuilder, sample: SampleResult) -> Image.Image | None:
    try:
        return builder.draw_errors(sample)
    except MmwinError:  # The dataset uses a custom loader or remote storage.
        return None


def _back_up_files(paths: list[Path]) -> None:
    """Rename an earlier report's files by appending their modification time."""
    if existing_paths := [path for path in paths if path.is_file()]:
        seconds, milliseconds = divmod(existing_paths[0].stat().st_mtime_ns // 10**6, 1000)
        timestamp = f"{time.strftime('%Y%m%d_%H%M%S', time.localtime(seconds))}_{milliseconds:03}"
        for path in existing_paths:
            destination = path.with_stem(f"{path.stem}_{timestamp}")
            output_ownership.move_owned_file(
                path, output_ownership.find_writable_path(destination, OUTPUT_TYPE), OUTPUT_TYPE
            )

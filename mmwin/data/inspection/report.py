"""Report the results of a dataset inspection."""

from collections import Counter

from mmwin.data.inspection.preview import DrawFunction, render_preview
from mmwin.data.inspection.summary import DatasetSummary
from mmwin.data.readers.csv_io import encode_csv
from mmwin.errors import escape_control_characters, format_items
from mmwin.tasks import Task
from mmwin.utils.fileio import MMWIN_OUTPUT_REASON

MAX_ROWS = 40
EVALUATED_SPLITS = ("val", "test")


def write_inspection_report(
    summary: DatasetSummary, task: Task, draw_labels: DrawFunction
) -> list[str]:
    """Save `samples.jpg` and `dropped.csv` in the work directory, and return the report's lines."""
    lines = [
        f"Data: {summary.directory.root} ({task}, {summary.format})",
        "",
        *_format_count_table(summary, task),
        "",
    ]
    for path, reason in summary.directory.skipped.items():
        summary.drop(summary.directory.get_split(path / "_"), path, reason, "files")
    for (split, unit, reason), names in summary.dropped.items():
        split_phrase = f" from {split}" * bool(split)
        lines.append(
            f"Dropped{split_phrase}, {unit}: {len(names):,}, as {reason}: {format_items(names)}."
        )
    rows = [(*key, name) for key, names in summary.dropped.items() for name in names]
    csv_path = summary.save_file(
        "dropped.csv", encode_csv([("split", "unit", "reason", "name"), *rows])
    )
    lines.append(f"All that was dropped: {csv_path}" if rows else "Nothing was dropped.")
    _note_dropped_data(summary)

    if rotated_count := sum(sample.info.orientation != 1 for sample in summary.get_samples()):
        lines.append(
            f"Images rotated by their EXIF orientation: {rotated_count:,}. Check in samples.jpg "
            "that their labels are aligned."
        )
    preview_path = summary.save_file("samples.jpg", render_preview(summary, draw_labels))
    lines += [
        _format_image_sizes(summary),
        *summary.notes,
        *summary.score_notes,
        f"Contact sheet: {preview_path}",
    ]
    return [*map(escape_control_characters, lines)]


def _format_count_table(summary: DatasetSummary, task: Task) -> list[str]:
    splits = summary.splits
    rows = [
        ("", list(splits)),
        ("images kept", [f"{len(samples):,}" for samples in splits.values()]),
    ]
    if summary.classes:
        empty_counts = [
            sum(not sample.class_names for sample in samples) for samples in splits.values()
        ]
        rows += [
            (
                f"of them without {task.count_unit}",
                [f"{empty_count:,}" for empty_count in empty_counts],
            )
        ] * any(empty_counts)
        class_counts = [
            Counter(name for sample in samples for name in sample.class_names)
            for samples in splits.values()
        ]
        unit, shares = _compute_class_shares(summary, task)
        rows = [(title, [*cells, "" if title else "share"]) for title, cells in rows]
        title = (
            f"{task.count_unit} of each class, and its share of the {next(iter(splits))} {unit}:"
        )
        rows.append((title, [""] * (len(splits) + 1)))
        rows += [
            (
                f"{index:3} {name}",
                [
                    *(f"{count[name]:,}" for count in class_counts),
                    _format_share(shares.get(name, 0)),
                ],
            )
            for index, name in enumerate(summary.classes[:MAX_ROWS])
        ]
    # The names are in the last column, so that wide characters do not misalign the counts.
    lines = [f"{''.join(cell.rjust(9) for cell in cells)}  {title}" for title, cells in rows]
    if len(summary.classes) > MAX_ROWS:
        rarest = sorted(summary.classes[MAX_ROWS:], key=lambda name: shares.get(name, 0))
        descriptions = [f"{name} ({_format_share(shares.get(name, 0))})" for name in rarest[:5]]
        lines.append(f"  and {len(rarest):,} more. The rarest of them: {', '.join(descriptions)}.")
    return lines


def _compute_class_shares(summary: DatasetSummary, task: Task) -> tuple[str, dict[str, float]]:
    """Return the unit, and each class's fraction of the main split's pixels, objects or images."""
    samples = summary.get_main_samples()
    has_pixel_counts = any(sample.pixel_counts for sample in samples)
    counts: Counter[str] = Counter()
    for sample in samples:
        counts.update(sample.pixel_counts if has_pixel_counts else sample.class_names)
    total = sum(counts.values())
    unit = "pixels" if has_pixel_counts else task.count_unit
    return unit, {name: count / total for name, count in counts.items()}


def _format_share(share: float) -> str:
    return "<0.01%" if 0 < share < 1e-4 else f"{share:.2%}"


def _format_image_sizes(summary: DatasetSummary) -> str:
    sizes = sorted(
        {sample.info.size for sample in summary.get_samples()}, key=lambda size: size[0] * size[1]
    )
    smallest, median, largest = (
        "{} x {}".format(*size) for size in (sizes[0], summary.get_median_size(), sizes[-1])
    )
    return (
        f"Image sizes: {f'{smallest} to {largest}, with a median of ' * (len(sizes) > 1)}{median}."
    )


def _note_dropped_data(summary: DatasetSummary) -> None:
    """Warn that metrics on part of a split are not comparable with those on the full split."""
    for split in filter(summary.splits.__contains__, EVALUATED_SPLITS):
        source_splits = {summary.source_splits[split], split} - (
            {"train"} if summary.is_training else set()
        )
        dropped_counts: Counter[str] = Counter()
        for (source_split, unit, reason), names in summary.dropped.items():
            if source_split in source_splits and unit != "shapes" and reason != MMWIN_OUTPUT_REASON:
                dropped_counts[unit] += len(names)
        if dropped_counts:
            counts_text = ", ".join(f"{unit}: {count:,}" for unit, count in dropped_counts.items())
            summary.score_notes.append(
                f"The {split} scores leave out what was dropped ({counts_text})."
            )

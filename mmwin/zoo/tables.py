"""Render the tables in the families' READMEs from the metafiles."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from mmwin.zoo.catalog import ZooEntry, load_zoo_entries

START_MARKER, END_MARKER = "<!-- table -->", "<!-- end of table -->"


def render_readmes() -> dict[Path, str]:
    """Return each family's README by path, with the text between its markers regenerated."""
    texts = {}
    for directory, entries in groupby(
        load_zoo_entries().values(), lambda entry: entry.config.parent
    ):
        path = directory / "README.md"
        before, _, rest = path.read_text("utf-8").partition(START_MARKER)
        after = rest.partition(END_MARKER)[2]
        texts[path] = "\n".join(
            [before + START_MARKER, *_render_model_table(list(entries)), END_MARKER + after]
        )
    return texts


def _render_model_table(entries: list[ZooEntry]) -> Iterator[str]:
    notes = list(dict.fromkeys(entry.notes for entry in entries if entry.notes))
    yield ""
    yield _format_row("Config", "Published result", "Parameters", "FLOPs", "At", "Weights", "Note")
    yield _format_row(*["---"] * 7)
    for entry in entries:
        yield _format_row(
            _format_link(entry),
            entry.results_summary,
            entry.parameters,
            entry.flops,
            "×".join(map(str, entry.input_size)) if entry.flops and entry.input_size else None,
            entry.weights and f"[download]({entry.weights})",
            entry.notes and str(notes.index(entry.notes) + 1),
        )
    yield ""
    for number, note in enumerate(notes, 1):
        yield f"{number}. {note}"
    if any(entry.deviations for entry in entries):
        yield from _render_deviation_table(entries)
    yield ""


def _render_deviation_table(entries: list[ZooEntry]) -> Iterator[str]:
    yield from ["", "Where our count differs from the published one:", ""]
    yield _format_row("Config", "Figure", "Published", "Counted", "Cause")
    yield _format_row(*["---"] * 5)
    for entry in entries:
        for quantity, (counted, cause) in entry.deviations.items():
            published = entry.flops if quantity == "FLOPs" else entry.parameters
            yield _format_row(_format_link(entry), quantity, published, counted, cause)


def _format_link(entry: ZooEntry) -> str:
    return f"[{entry.name}]({entry.config.name})"


def _format_row(*cells: str | None) -> str:
    return "| " + " | ".join(cell or "" for cell in cells) + " |"

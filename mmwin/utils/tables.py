"""Render a table as Markdown, CSV or LaTeX. No cell is interpreted as markup or as a formula."""

import csv
import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mmwin.errors import InvalidArgumentError, escape_control_characters, require_choice
from mmwin.utils import output_ownership

#: The format that each file suffix selects.
FORMATS_BY_SUFFIX = {".md": "markdown", ".csv": "csv", ".tex": "latex"}
TABLE_FORMATS = tuple(FORMATS_BY_SUFFIX.values())
TABLE_OUTPUT = "table"  # the output type in a table's ownership record

NUMBER_PATTERN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
# An underscore inside a word and a bracket without a link target are literal in Markdown.
MARKDOWN_SYNTAX_PATTERN = re.compile(r"[\\`*|<&~$]|\](?=\()|(?<![^\W_])_|_(?![^\W_])")
LATEX_REPLACEMENTS = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After `\\`, LaTeX reads these as arguments.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "×": r"$\times$",
    }
)


class Statistic(NamedTuple):
    """A cell with a number and, if there were several samples, their standard deviation."""

    value: float
    std: float | None = None
    decimals: int = 2


Cell = str | Statistic


@dataclass(frozen=True)
class Table:
    """Rows of cells under `columns`. An empty string is a missing value."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def render(self, table_format: str) -> str:
        """Return the table in one of `TABLE_FORMATS`, with a final line break."""
        require_choice("table_format", table_format, TABLE_FORMATS)
        if table_format == "csv":
            return self._render_csv()
        return self._render_latex() if table_format == "latex" else self._render_markdown()

    def _find_numeric_columns(self) -> list[bool]:
        return [
            all(
                isinstance(cell, Statistic) or not cell or NUMBER_PATTERN.fullmatch(cell)
                for cell in (row[index] for row in self.rows)
            )
            for index in range(len(self.columns))
        ]

    def _render_markdown(self) -> str:
        def format_cell(cell: Cell) -> str:
            if isinstance(cell, Statistic):
                return _format_statistic(cell, " ± ")
            return MARKDOWN_SYNTAX_PATTERN.sub(r"\\\g<0>", escape_control_characters(cell))

        rows = [[format_cell(cell) for cell in row] for row in (self.columns, *self.rows)]
        widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
        layout = list(zip(widths, self._find_numeric_columns(), strict=True))
        rows.insert(1, [(":" * is_numeric).rjust(width, "-") for width, is_numeric in layout])
        padded_rows = (
            (
                cell.rjust(width) if is_numeric else cell.ljust(width)
                for cell, (width, is_numeric) in zip(row, layout, strict=True)
            )
            for row in rows
        )
        return "".join(f"| {' | '.join(row)} |\n" for row in padded_rows)

    def _render_latex(self) -> str:
        def format_cell(cell: Cell) -> str:
            if isinstance(cell, Statistic):
                return _format_statistic(cell, r" $\pm$ ")
            text = escape_control_characters(cell).translate(LATEX_REPLACEMENTS)
            return re.sub("-(?=-)", "-{}", text)

        header, *rows = (
            " & ".join(map(format_cell, row)) + r" \\" for row in (self.columns, *self.rows)
        )
        alignment = "".join("lr"[is_numeric] for is_numeric in self._find_numeric_columns())
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", header, r"\hline", *rows]
        return "\n".join([*lines, r"\hline", r"\end{tabular}", ""])

    def _render_csv(self) -> str:
        """Give each standard deviation its own column, and keep numbers unrounded."""
        columns: list[list[str]] = []
        for index, name in enumerate(self.columns):
            cells = [row[index] for row in self.rows]
            columns.append([_format_csv_cell(cell) for cell in (name, *cells)])
            deviations = [cell.std if isinstance(cell, Statistic) else None for cell in cells]
            if any(std is not None for std in deviations):
                texts = ("" if std is None else f"{std:.12g}" for std in deviations)
                columns.append([_format_csv_cell(f"{name} std"), *texts])
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="\n").writerows(zip(*columns, strict=True))
        return buffer.getvalue()


def save_table_text(text: str, output_path: Path) -> None:
    """Write rendered tables to `output_path`, which must be new or a table that mmwin wrote."""
    with output_ownership.write_owned_file(output_path, TABLE_OUTPUT) as partial_path:
        partial_path.write_text(text, encoding="utf-8")


def resolve_table_format(table_format: str | None, output_path: Path | None) -> str:
    """Return `table_format`, or else the format of `output_path`, which must be writable."""
    if output_path is None:
        return table_format or "markdown"
    output_ownership.require_writable(output_path, TABLE_OUTPUT)
    suffix_format = FORMATS_BY_SUFFIX.get(output_path.suffix.lower())
    if table_format and suffix_format and table_format != suffix_format:
        raise InvalidArgumentError(
            f"`table_format` is {table_format}, but {output_path} has the suffix of "
            f"{suffix_format}. Change one of them."
        )
    if resolved_format := table_format or suffix_format:
        return resolved_format
    raise InvalidArgumentError(
        f"`output_path` is {output_path}, whose suffix is not one of "
        f"{', '.join(FORMATS_BY_SUFFIX)}. Change it, or set `table_format`."
    )


def select_decimals(value: float, digit_count: int) -> int:
    """Return the number of decimals that shows at least `digit_count` significant digits."""
    magnitude = math.floor(math.log10(abs(value))) if value and math.isfinite(value) else 0
    return max(0, digit_count - 1 - magnitude)


def _format_statistic(cell: Statistic, separator: str) -> str:
    numbers = [cell.value] if cell.std is None else [cell.value, cell.std]
    return separator.join(f"{number:.{cell.decimals}f}" for number in numbers)


def _format_csv_cell(cell: Cell) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if isinstance(cell, Statistic):
        return f"{cell.value:.12g}"
    text = escape_control_characters(cell)
    is_formula = text.lstrip().startswith(tuple("=+-@")) and not NUMBER_PATTERN.fullmatch(text)
    return f"'{text}" if is_formula else text

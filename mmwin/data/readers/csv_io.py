"""Read CSV files from spreadsheet programs, and write files that they can open safely."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from mmwin.data.inspection.directory import DatasetDirectory, normalize_unicode
from mmwin.errors import MmwinError

MAX_TITLE_ROWS = 10


def read_rows(directory: DatasetDirectory, file: Path) -> list[list[str]]:
    """Return the non-empty rows of `file`, without trailing empty cells."""
    text = normalize_unicode(directory.read_text(file))
    lines = text.split("\n", 2 * MAX_TITLE_ROWS)[: 2 * MAX_TITLE_ROWS]
    delimiter = max("\t;|,", key=lambda candidate: sum(candidate in line for line in lines))
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [[cell.strip() for cell in row] for row in reader]
    except csv.Error as error:
        raise MmwinError(f"{file}, line {reader.line_num}: {error}. Save it as CSV.") from error
    for row in rows:
        while row and not row[-1]:
            row.pop()
    return [row for row in rows if row]


def encode_csv(rows: Iterable[Sequence[str]]) -> bytes:
    """Encode `rows` as UTF-8 CSV, prefixing cells that look like formulas with an apostrophe."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(
        ["'" + cell if cell.lstrip().startswith(tuple("=+-@")) else cell for cell in row]
        for row in rows
    )
    return text.getvalue().encode("utf-8-sig", errors="replace")

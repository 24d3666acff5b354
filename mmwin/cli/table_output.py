"""The flags and the output of the commands that print a table."""

import sys
from argparse import ArgumentParser
from collections.abc import Iterable
from pathlib import Path

from mmwin.cli.options import parse_path
from mmwin.errors import escape_control_characters
from mmwin.utils.tables import TABLE_FORMATS, Table, save_table_text


def parse_local_path(text: str) -> Path:
    return Path(parse_path(text))


def add_table_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--format",
        dest="table_format",
        choices=TABLE_FORMATS,
        help="the table's format (default: by the suffix of --out, else markdown)",
    )
    parser.add_argument(
        "--out",
        dest="output_path",
        type=parse_local_path,
        metavar="FILE",
        help="also write the table to this .md, .csv or .tex file",
    )


def write_tables(tables: Iterable[Table], table_format: str, output_path: Path | None) -> None:
    """Print `tables`, which are all that goes to standard output, and save them if requested."""
    text = "\n".join(table.render(table_format) for table in tables)
    print(text, end="", flush=True)
    if output_path:
        save_table_text(text, output_path)


def print_notes(*lines: str) -> None:
    for line in lines:
        print(escape_control_characters(line), file=sys.stderr, flush=True)

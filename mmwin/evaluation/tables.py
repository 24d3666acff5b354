"""Format and average metric values, of which some may be undefined (NaN or None)."""

import io
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from rich.console import Console  # Installed with MMEngine.
from rich.table import Column, Table
from rich.text import Text

from mmwin.errors import escape_control_characters


def format_cell(value: Any) -> str:
    """Format a string on one line, an integer, a float with three decimals, or "-" if undefined."""
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, str):
        return escape_control_characters(value)
    if value is None or value != value:
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else f"{value:,}"


def format_table(columns: Mapping[str, Iterable[Any]]) -> str:
    """Format `columns` as a text table. The first column holds the row names."""
    name_column, *value_columns = columns
    table = Table(name_column, *(Column(name, justify="right") for name in value_columns), box=None)
    for row in zip(*columns.values(), strict=True):
        table.add_row(*(Text(format_cell(value)) for value in row))
    buffer = io.StringIO()
    Console(file=buffer, width=200, color_system=None, force_jupyter=False).print(table)
    return buffer.getvalue().rstrip()


def compute_nanmean(values: np.ndarray) -> float:
    """Return the mean of the values that are not NaN, or NaN, without a warning, if all are."""
    defined_values = values[~np.isnan(values)]
    return float(defined_values.mean()) if defined_values.size else np.nan

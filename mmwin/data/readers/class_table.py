"""Read image classes from CSV files, as in Kaggle datasets and Roboflow exports."""

import re
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from mmwin.data.inspection.directory import (
    NO_SPLIT,
    infer_split,
    strip_image_extension,
    tokenize_name,
)
from mmwin.data.inspection.path_resolver import ImagePathResolver
from mmwin.data.inspection.summary import DatasetSummary
from mmwin.data.readers.class_directories import LabeledImages
from mmwin.data.readers.class_lists import read_class_lists
from mmwin.data.readers.csv_io import read_rows
from mmwin.errors import MmwinError, format_items

#: Headings of the class column, in order of priority.
CLASS_HEADINGS = [
    *("class name", "label name", "label", "labels", "class", "classes", "category", "target"),
    *("class id", "label id", "category id"),
]
SPLIT_HEADINGS = {"split", "set", "subset", "data set", "dataset", "partition"}
#: Headings that may also name a dataset or a grouping that is not a split.
AMBIGUOUS_SPLIT_HEADINGS = {"set", "subset", "data set", "dataset"}
#: Headings of a column of row numbers, without digits and punctuation, as in pandas' `Unnamed: 0`.
ROW_NUMBER_HEADINGS = {"", "unnamed", "index", "idx", "row", "row id", "row number", "no", "nr"}
IMAGE_HEADING_PATTERN = re.compile("im(age|g)|file|path|photo|picture")
#: The number of rows that are searched to identify the image column.
MAX_SEARCHED_ROWS = 100
FRACTION_PATTERN = re.compile(r"-?\d*\.\d*[1-9]\d*")
Row = list[str]


class TableEntry(NamedTuple):
    image: str
    name: str
    split: str


def read_class_tables(
    summary: DatasetSummary, requires_class_heading: bool
) -> dict[str, LabeledImages]:
    """Return the labeled images of each split, from CSV files or else from lists.

    If `requires_class_heading`, files without one of the `CLASS_HEADINGS` are skipped.
    """
    directory = summary.directory
    files = [
        file
        for file in directory.find_files(".csv", ".tsv")
        if "submission" not in file.name.lower()
    ]
    if not files:
        return read_class_lists(summary)
    resolver = ImagePathResolver(directory)
    classes_by_split: dict[str, dict[Path, str]] = defaultdict(dict)
    for file in files:
        default_split = infer_split(file.stem, *reversed(directory.get_parent_names(file)))
        entries_by_split = defaultdict(list)
        rows = [
            [_restore_integer_id(cell, resolver) for cell in row]
            for row in read_rows(directory, file)
        ]
        for entry in _parse_entries(file, rows, resolver, requires_class_heading, default_split):
            entries_by_split[entry.split or default_split].append(entry)
        for split, entries in entries_by_split.items():
            images = resolver.resolve_paths([entry.image for entry in entries], file, split)
            for entry, image in zip(entries, images, strict=True):
                if isinstance(image, str):
                    summary.drop(split or "train", image, "the image file is missing")
                    continue
                class_by_image = classes_by_split[split or directory.get_split(image)]
                if class_by_image.setdefault(image, entry.name) != entry.name:
                    raise _create_multi_label_error(
                        file, entry.image, [class_by_image[image], entry.name]
                    )
    return {
        split: [(image, name or None) for image, name in class_by_image.items()]
        for split, class_by_image in classes_by_split.items()
    } or read_class_lists(summary)


def _restore_integer_id(cell: str, resolver: ImagePathResolver) -> str:
    """Return `7` for `7.0`, as pandas writes integers, if only the former names an image."""
    digits, _, fraction = cell.partition(".")
    is_integer = digits.isdecimal() and set(fraction) == {"0"}
    return (
        digits
        if is_integer and resolver.has_image(digits) and not resolver.has_image(cell)
        else cell
    )


def _parse_entries(
    file: Path,
    rows: list[Row],
    resolver: ImagePathResolver,
    requires_class_heading: bool,
    default_split: str,
) -> list[TableEntry]:
    if (image_column := _find_image_column(file, rows, resolver)) is None:
        return []
    header, body = _split_header(rows, image_column, resolver)
    column_count = len(header) or max(map(len, body))
    if long_row := next((row for row in body if len(row) > column_count), None):
        raise MmwinError(
            f"{file}: the row {','.join(long_row)!r} has more cells than the header. "
            "Quote names that contain commas."
        )
    body = [row + [""] * (column_count - len(row)) for row in body if row != header]

    headings = _normalize_headings(header)
    split_columns = [column for column, name in enumerate(headings) if name in SPLIT_HEADINGS]
    other_columns = [
        column
        for column in range(column_count)
        if column not in (image_column, *split_columns)
        and (not header or (header[column] and not _is_row_number(header, body, column)))
    ]
    class_columns = [
        column
        for heading in CLASS_HEADINGS
        for column in other_columns
        if header and headings[column] == heading
    ]
    if not other_columns or (requires_class_heading and not class_columns):
        return []
    _check_class_columns(file, header, body, class_columns)
    names = [row[[*class_columns, *other_columns][0]] for row in body]
    is_one_hot = all(
        row[column].removesuffix(".0") in ("0", "1") for row in body for column in other_columns
    )
    if header and is_one_hot and len(other_columns) > 1 and not class_columns:
        names = [
            _decode_one_hot(
                file, row[image_column], {header[column]: row[column] for column in other_columns}
            )
            for row in body
        ]
    elif not class_columns and (
        len(other_columns) > 1 or any(map(FRACTION_PATTERN.fullmatch, names))
    ):
        if default_split == "test":  # A competition's test images, with their metadata.
            return []
        raise MmwinError(
            f"{file} lists images, but has no identifiable class column. Name that column 'label'."
        )
    splits = _parse_splits(file, header, body, split_columns)
    return [
        TableEntry(row[image_column], name, split)
        for row, name, split in zip(body, names, splits, strict=True)
    ]


def _is_row_number(header: Row, body: list[Row], column: int) -> bool:
    """Return whether `column` numbers the rows. A one-hot class may have the same heading."""
    cells = [row[column] for row in body]
    return (
        _normalize_headings(header)[column] in ROW_NUMBER_HEADINGS
        and len(set(cells)) == len(cells) > 2
        and all(map(str.isdecimal, cells))
    )


def _check_class_columns(file: Path, header: Row, body: list[Row], columns: list[int]) -> None:
    """Raise unless `columns` group the images alike, as a class's name and its index do."""
    for first, second in pairwise(columns):
        pairs = {(row[first], row[second]) for row in body}
        if not len(pairs) == len(dict(pairs)) == len({cell for _, cell in pairs}):
            raise MmwinError(
                f"{file}: the columns {header[first]!r} and {header[second]!r} give different "
                "classes. Name the one to learn 'label', and the other 'unused'."
            )


def _parse_splits(file: Path, header: Row, body: list[Row], columns: list[int]) -> list[str]:
    """Return the split of each row. Raise if a value is unknown, or two columns disagree."""
    splits, selected_column = [NO_SPLIT] * len(body), None
    for column in columns:
        values = [infer_split(row[column]) for row in body]
        if not any(values) and _normalize_headings(header)[column] in AMBIGUOUS_SPLIT_HEADINGS:
            continue
        for row, value in zip(body, values, strict=True):
            if row[column] and not value:
                raise MmwinError(
                    f"{file}: the column {header[column]!r} has the value {row[column]!r}. Use "
                    "train, val or test, or rename the column."
                )
        if selected_column is not None and values != splits:
            raise MmwinError(
                f"{file}: the columns {header[selected_column]!r} and {header[column]!r} give "
                "different splits. Name the one to use 'split', and the other 'unused'."
            )
        splits, selected_column = values, column
    return splits


def _find_image_column(file: Path, rows: list[Row], resolver: ImagePathResolver) -> int | None:
    """Return the index of the column that names the images, or None. Raise if it is ambiguous.

    Image names may be numeric, like row numbers and classes.
    """
    names_by_column = defaultdict(set)
    for row in rows[:MAX_SEARCHED_ROWS]:
        for column, cell in enumerate(row):
            if resolver.has_image(cell):
                names_by_column[column].add(cell)
    columns = sorted(names_by_column, key=lambda column: -len(names_by_column[column]))
    if len(columns) < 2:
        return next(iter(columns), None)
    tables = [_split_header(rows, column, resolver) for column in columns]
    header, body = max(tables, key=lambda table: bool(table[0]))
    body = [row for row in body if len(row) > max(columns)]
    headings = dict(enumerate(_normalize_headings(header)))
    criteria: list[Callable[[int], object]] = [
        lambda column: headings.get(column) == "image",
        lambda column: headings.get(column) not in CLASS_HEADINGS,
        lambda column: any(name != strip_image_extension(name) for name in names_by_column[column]),
        lambda column: IMAGE_HEADING_PATTERN.search(headings.get(column, "")),
        lambda column: headings.get(column) not in ROW_NUMBER_HEADINGS,
        lambda column: 2 * len(names_by_column[column]) > len(names_by_column[columns[0]]),
        lambda column: any("/" in name or "\\" in name for name in names_by_column[column]),
    ]
    for criterion in criteria:
        columns = [*filter(criterion, columns)] or columns
    for pair in pairwise(columns):
        if any(len({strip_image_extension(row[column]) for column in pair}) > 1 for row in body):
            first, second = (repr(header[i]) if i < len(header) else i + 1 for i in sorted(pair))
            raise MmwinError(
                f"{file}: the columns {first} and {second} both name images. Give the one to use "
                "the heading 'image'."
            )
    return columns[0]


def _split_header(
    rows: list[Row], image_column: int, resolver: ImagePathResolver
) -> tuple[Row, list[Row]]:
    """Return (header, body). Titles may precede the header; rows of missing images may follow."""
    long_enough_indices = [index for index, row in enumerate(rows) if len(row) > image_column]
    first_image_index = next(
        index for index in long_enough_indices if resolver.has_image(rows[index][image_column])
    )
    preceding_indices = [
        index for index in long_enough_indices if index < first_image_index and len(rows[index]) > 1
    ]
    text_indices = [
        index for index in preceding_indices if not re.search(r"[\d.]", rows[index][image_column])
    ]
    class_header_indices = [
        index
        for index in text_indices or preceding_indices
        if set(_normalize_headings(rows[index])) & set(CLASS_HEADINGS)
    ]
    if not (class_header_indices or text_indices):
        return [], rows[[*preceding_indices, first_image_index][0] :]
    index = (class_header_indices or text_indices)[-1]
    return rows[index], rows[index + 1 :]


def _normalize_headings(header: Row) -> list[str]:
    return [" ".join(tokenize_name(cell)) for cell in header]


def _decode_one_hot(file: Path, image: str, flag_by_class: dict[str, str]) -> str:
    """Return the class whose column contains 1, or "" if there is none."""
    names = [name for name, flag in flag_by_class.items() if flag.startswith("1")]
    if len(names) > 1:
        raise _create_multi_label_error(file, image, names)
    return "".join(names)


def _create_multi_label_error(file: Path, image: str, names: list[str]) -> MmwinError:
    return MmwinError(
        f"{file} gives {image} the classes {format_items([*map(repr, names)])}. "
        "Multi-label classification is not supported, so keep one."
    )

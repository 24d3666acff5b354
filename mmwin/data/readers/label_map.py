"""Map mask values to classes, from a dataset's class file or by inference."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mmwin.data.inspection.directory import DatasetDirectory, normalize_unicode
from mmwin.data.readers.csv_io import MAX_TITLE_ROWS, read_rows
from mmwin.data.readers.masks import MaskInfo, MaskValue, format_hex_color
from mmwin.errors import MmwinError, format_items

IGNORE_LABEL = "ignore"
IGNORED_NAMES = (IGNORE_LABEL, "__ignore__", "void")
#: LabelMe numbers its list from -1, which its masks store as 255.
LABELME_RESERVED_NAMES = ["__ignore__", "_background_"]
CLASS_LIST_FILES = {
    *("classes.txt", "class_names.txt", "labels.txt", "codes.txt"),
    *("labelmap.txt", "label_colors.txt"),
}
#: A CSV file is a class table if its name contains one of these words and it has a valid header.
TABLE_WORDS = ("class", "label", "color", "colour", "palette", "legend")
CLASS_TABLE_FILES = {"classes.csv", "_classes.csv", "class_dict.csv"}
COLUMN_ALIASES = {
    **dict.fromkeys(["pixel value", "pixel_value", "id", "index", "class_id", "label_id"], "value"),
    **dict.fromkeys(["class", "class_name", "class_names", "label", "label_name"], "name"),
    **{color: color[0] for color in ("red", "green", "blue")},
}
MAX_INFERRED_CLASSES = 32
BLACK = "#000000"
CLASS_TABLE_HINT = (
    "List every value in classes.csv, with the columns value,name or name,r,g,b; the name "
    f"{IGNORE_LABEL} excludes pixels from training and evaluation."
)


@dataclass
class LabelMap:
    """The mapping from mask values to class names."""

    #: The file or other origin of the mapping, for messages.
    source: Path | str
    #: The class of each value or color, in class order.
    class_by_value: dict[MaskValue, str]

    def get_classes(self) -> list[str]:
        return [
            name for name in dict.fromkeys(self.class_by_value.values()) if name != IGNORE_LABEL
        ]

    def get_colors(self) -> set[MaskValue]:
        return {value for value in self.class_by_value if isinstance(value, str)}

    def count_pixels(self, mask: MaskInfo, by_color: bool) -> dict[str, int]:
        """Return the number of pixels of each class in `mask`, without the ignored ones."""
        counts: Counter[str] = Counter()
        for value, count in mask.count_values(by_color).items():
            counts[self.class_by_value[value]] += count
        del counts[IGNORE_LABEL]
        return dict(counts)

    def resolve_values(self, file_by_value: dict[MaskValue, Path]) -> "LabelMap":
        """Return the label map for masks with these values, or raise if one has no class.

        `file_by_value` maps each value that occurs to one mask that contains it.
        """
        by_color = isinstance(next(iter(file_by_value)), str)
        class_by_value = {
            value: name
            for value, name in self.class_by_value.items()
            if isinstance(value, str) == by_color
        }
        class_names = list(dict.fromkeys(self.class_by_value.values()))
        if (foreground := _get_foreground_value(file_by_value)) and len(class_names) == 1:
            class_by_value = {BLACK if by_color else 0: "background", foreground: class_names[0]}
        elif (
            foreground
            and foreground not in class_by_value
            and len(class_names) == 2
            and (not class_by_value or foreground == 255)
        ):
            class_by_value = {BLACK if by_color else 0: class_names[0], foreground: class_names[1]}
        elif not by_color:
            class_by_value.setdefault(255, IGNORE_LABEL)
        for value, file in file_by_value.items():
            if value not in class_by_value:
                mapping_text = format_items(
                    [
                        f"{value}: {name}"
                        for value, name in (class_by_value or self.class_by_value).items()
                    ],
                    6,
                )
                raise MmwinError(
                    f"{file} holds the value {value}, which is no class in {self.source} "
                    f"({mapping_text}). Fix the mask, or add the class. {CLASS_TABLE_HINT}"
                )
        return LabelMap(self.source, class_by_value)


def read_label_map(directory: DatasetDirectory) -> LabelMap | None:
    """Return the label map in the dataset's class files, or None if there are none."""
    label_maps = [
        _read_label_map_file(directory, file)
        for file in directory.find_files(".txt", ".csv")
        if _is_label_map_file(directory, file)
    ]
    for other in label_maps[1:]:
        if other.class_by_value != label_maps[0].class_by_value:
            raise MmwinError(
                f"{label_maps[0].source} and {other.source} list different classes. "
                "Give all splits the same values, and keep one of the files."
            )
    return label_maps[0] if label_maps else None


def infer_label_map(file_by_value: dict[MaskValue, Path]) -> LabelMap:
    """Create one class per mask value. Raise if the values are ambiguous."""
    values = sorted(file_by_value)
    if foreground := _get_foreground_value(file_by_value):
        return LabelMap("the masks", {values[0]: "background", foreground: "foreground"})
    class_by_value = {value: IGNORE_LABEL if value == 255 else f"class_{value}" for value in values}
    integer_values = [value for value in values if isinstance(value, int) and value != 255]
    first_value = int(integer_values[:1] == [1])
    nonconsecutive_values = [
        number for expected, number in enumerate(integer_values, first_value) if number != expected
    ]
    if ambiguous_values := nonconsecutive_values or values[MAX_INFERRED_CLASSES:]:
        raise MmwinError(
            f"{file_by_value[ambiguous_values[0]]} holds the value {ambiguous_values[0]}. "
            "The masks hold "
            f"{format_items(values, 8)}, and no file maps these to classes. {CLASS_TABLE_HINT}"
        )
    return LabelMap("the masks", class_by_value)


def _get_foreground_value(file_by_value: dict[MaskValue, Path]) -> MaskValue | None:
    """Return the nonzero value of binary masks, or None if the masks are not binary."""
    values = sorted(file_by_value)
    return values[1] if len(values) == 2 and values[0] in (0, BLACK) else None


def _is_label_map_file(directory: DatasetDirectory, file: Path) -> bool:
    name = file.name.lower()
    if (
        name.endswith(".csv")
        and name not in CLASS_TABLE_FILES
        and any(word in name for word in TABLE_WORDS)
    ):
        return _find_header(read_rows(directory, file)) is not None
    return name in CLASS_LIST_FILES | CLASS_TABLE_FILES


def _read_label_map_file(directory: DatasetDirectory, file: Path) -> LabelMap:
    lines = normalize_unicode(directory.read_text(file)).rstrip().splitlines()
    if file.suffix.lower() == ".csv":
        rows = _parse_class_table(file, read_rows(directory, file))
    elif file.name.lower() == "label_colors.txt":
        rows = _parse_color_list(file, lines)
    elif file.name.lower() == "labelmap.txt":
        rows = _parse_cvat_label_map(file, lines)
    else:
        names = [line.strip() for line in lines]
        rows = enumerate(names[1:] if names[:2] == LABELME_RESERVED_NAMES else names)
    class_by_value: dict[MaskValue, str] = {}
    for value, name in rows:
        if not name or class_by_value.setdefault(value, name) != name:
            problem = "two names" if name else "no name"
            raise MmwinError(f"{file} gives the value {value} {problem}. Use exactly one.")
    if not class_by_value:
        raise MmwinError(f"{file} lists no classes. Add them, or remove the file.")
    return LabelMap(
        file,
        {
            value: IGNORE_LABEL if name.lower() in IGNORED_NAMES else name
            for value, name in class_by_value.items()
        },
    )


def _find_header(rows: list[list[str]]) -> tuple[int, list[str]] | None:
    """Return the index of the header row and its canonical column names, or None."""
    for header_index, row in enumerate(rows[:MAX_TITLE_ROWS]):
        header = [COLUMN_ALIASES.get(cell.lower(), cell.lower()) for cell in row]
        if "name" in header and {"value", "r"} & set(header):
            return header_index, header
    return None


def _parse_class_table(file: Path, rows: list[list[str]]) -> Iterator[tuple[MaskValue, str]]:
    """Read `value,name`, Roboflow's `Pixel Value, Class`, or `name,r,g,b`."""
    if not (header_row := _find_header(rows)):
        raise MmwinError(f"{file} should start with a header: value,name or name,r,g,b.")
    header_index, header = header_row
    for cells in rows[header_index + 1 :]:
        with _translate_parse_errors(file, ",".join(cells), ",".join(header)):
            if len(cells) > len(header):
                raise ValueError
            row = dict(reversed(list(zip(header, cells, strict=False))))
            if "value" in header:
                yield _parse_bounded_int(row["value"], 2**16), row["name"]
            if "r" in header:
                yield (
                    format_hex_color([_parse_bounded_int(row[channel], 256) for channel in "rgb"]),
                    row["name"],
                )


def _parse_bounded_int(cell: str, limit: int) -> int:
    value = float(re.sub(",0+$", "", cell))
    if not (value.is_integer() and 0 <= value < limit):
        raise ValueError
    return int(value)


def _parse_color_list(file: Path, lines: list[str]) -> Iterator[tuple[MaskValue, str]]:
    """Parse `r g b name`, as in CamVid and CVAT's Cityscapes. The value is the line index."""
    for index, line in enumerate(filter(str.strip, lines)):
        with _translate_parse_errors(file, line, "r g b name"):
            red, green, blue, name = line.strip().split(maxsplit=3)
            yield index, name
            yield format_hex_color([int(red), int(green), int(blue)]), name


def _parse_cvat_label_map(file: Path, lines: list[str]) -> Iterator[tuple[MaskValue, str]]:
    """Parse CVAT's `name:r,g,b:parts:actions`. In indexed masks, the value is the line index."""
    entries = (line.strip() for line in lines if line.strip() and not line.startswith("#"))
    for index, line in enumerate(entries):
        with _translate_parse_errors(file, line, "name:r,g,b::"):
            name, color, _, _ = line.rsplit(":", 3)
            red, green, blue = map(int, color.split(","))
            yield index, name
            yield format_hex_color([red, green, blue]), name


@contextmanager
def _translate_parse_errors(file: Path, line: str, expected_format: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, ValueError) as error:
        raise MmwinError(
            f"{file}: the line {line!r} should be {expected_format}. Values must be non-negative "
            "integers, and in a CSV file a name with commas must be quoted."
        ) from error

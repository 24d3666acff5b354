"""Read label mask files that contain gray values, palette indices or colors."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from mmwin.errors import MmwinError
from mmwin.images import UNREADABLE_REASON, ImageError, open_header

#: A mask pixel: a gray value or palette index, or a color as "#rrggbb".
MaskValue = int | str
#: A (value, color) pair. The value is None for a color that is not gray.
MaskEntry = tuple[int | None, str]
COLOR_MODES = ("RGB", "RGBA", "CMYK")
MAX_VALUES = 256


class MaskInfo(NamedTuple):
    file: Path
    size: tuple[int, int]
    entries: frozenset[MaskEntry]
    has_palette: bool
    #: The number of pixels of each of `entries`.
    pixel_counts: dict[MaskEntry, int]

    def get_values(self, by_color: bool) -> set[MaskValue]:
        return set(self.count_values(by_color))

    def has_colors(self) -> bool:
        """Return whether a pixel is neither gray nor a palette index."""
        return any(value is None for value, _ in self.entries)

    def count_values(self, by_color: bool) -> Counter[MaskValue]:
        """Return the number of pixels of each value or, if `by_color`, of each color."""
        counts: Counter[MaskValue] = Counter()
        for (value, color), count in self.pixel_counts.items():
            counts[color if by_color or value is None else value] += count
        return counts


def inspect_mask(file: Path) -> MaskInfo:
    """Return the (width, height) of the mask `file` and the values that it contains."""
    with _open_mask(file) as image:
        if image.format == "JPEG":
            raise MmwinError(
                f"{file} is a JPEG, whose lossy compression alters the labels. Export masks as PNG."
            )
        color_counts: Any
        entries: dict[MaskEntry, int]
        if image.mode == "P":
            palette = [*(image.getpalette() or []), *[0] * 3 * MAX_VALUES]
            color_counts = image.getcolors()
            entries = {
                (index, format_hex_color(palette[3 * index : 3 * index + 3])): count
                for count, index in color_counts
            }
        elif image.mode in COLOR_MODES:
            color_counts = image.convert("RGB").getcolors(MAX_VALUES)
            if color_counts is None:
                raise MmwinError(
                    f"{file} has more than {MAX_VALUES} colors, but a mask must have one per "
                    "class. Export it without antialiasing, and resize it only with "
                    "nearest-neighbor interpolation."
                )
            entries = {
                (rgb[0] if len(set(rgb)) == 1 else None, format_hex_color(rgb)): count
                for count, rgb in color_counts
            }
        else:
            counts = (
                image.histogram()
                if image.mode == "L"
                else np.bincount(_read_gray_values(image, file).flat)
            )
            values = np.flatnonzero(counts).tolist()
            entries = {
                (value, format_hex_color([min(value, 255)] * 3)): int(counts[value])
                for value in values
            }
        return MaskInfo(file, image.size, frozenset(entries), image.mode == "P", entries)


def is_color_coded(masks: Sequence[MaskInfo]) -> bool:
    """Return whether `masks` identify a class by its color, rather than by its value."""
    entries = set().union(*(mask.entries for mask in masks))
    values, colors = {value for value, _ in entries}, {color for _, color in entries}
    palette_entries = set().union(*(mask.entries for mask in masks if mask.has_palette))
    # Image optimizers give each file its own palette, or convert only some files to grayscale.
    is_renumbered = len(palette_entries) > len({index for index, _ in palette_entries})
    is_mixed = len({mask.has_palette for mask in masks}) > 1 and len(colors) < len(values)
    return None in values or is_renumbered or is_mixed


def read_mask_values(file: Path, by_color: bool) -> np.ndarray:
    """Return an `(H, W)` array of the pixel values, as `encode_mask_value` encodes them."""
    with _open_mask(file) as image:
        if by_color:
            red, green, blue = np.moveaxis(np.asarray(image.convert("RGB"), np.int32), 2, 0)
            return red << 16 | green << 8 | blue
        return _read_gray_values(image, file)


def format_hex_color(rgb: Sequence[int]) -> str:
    return f"#{bytes(rgb).hex()}"


def encode_mask_value(value: MaskValue) -> int:
    """Return `value` as an integer; a color becomes 0xRRGGBB."""
    return int(value[1:], 16) if isinstance(value, str) else value


def _read_gray_values(image: Image.Image, file: Path) -> np.ndarray:
    pixels = np.asarray(image.convert("L") if image.mode in ("1", "LA", *COLOR_MODES) else image)
    if pixels.dtype == np.uint8:
        return pixels
    if invalid_values := pixels[(pixels < 0) | (pixels >= 2**16) | (pixels % 1 != 0)][:1].tolist():
        raise MmwinError(
            f"{file} holds the value {invalid_values[0]}. Use integers from 0 to 65535."
        )
    return pixels.astype(np.uint16)


@contextmanager
def _open_mask(file: Path) -> Iterator[Image.Image]:
    try:
        with open(file, "rb") as stream, open_header(stream) as image:
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except Image.DecompressionBombError as error:
        reason = (
            f"it has over {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels, the limit for a TIFF mask"
        )
        raise ImageError(file, reason, "Save it as a PNG.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise ImageError(file, UNREADABLE_REASON) from error

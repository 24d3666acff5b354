"""A canvas for drawing masks, boxes and legends on an image, without PyTorch."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmwin.visualization.palette import Color

MAX_LEGEND_ROWS = 20
LONG_SIDE_RANGE = (384, 1600)


@cache
def load_font(size: int = 12) -> ImageFont.FreeTypeFont:
    """Load DejaVu Sans from Matplotlib's package data."""
    spec = find_spec("matplotlib")  # Importing it would take a third of a second.
    if spec is None or spec.origin is None:
        raise ImportError("No module named 'matplotlib'")
    font_path = Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    return ImageFont.truetype(str(font_path), size, layout_engine=ImageFont.Layout.BASIC)


class _Box(NamedTuple):
    corners: tuple[int, int, int, int]
    caption: str
    color: Color
    dashed: bool


class Canvas:
    """An (H, W, C) image to draw on, resized so that its longer side is within `long_side_range`.

    Masks and coordinates refer to the original size. Regardless of the call order, `render_image`
    draws boxes over masks, and captions over both.
    """

    def __init__(
        self, pixels: np.ndarray, long_side_range: tuple[int, int] = LONG_SIDE_RANGE
    ) -> None:
        height, width = pixels.shape[:2]
        self.scale = float(np.clip(max(height, width), *long_side_range) / max(height, width))
        self.size = max(round(width * self.scale), 1), max(round(height * self.scale), 1)
        self.image = Image.fromarray(_convert_for_display(pixels, self.size)).convert("RGB")
        self.font = load_font(max(11, max(self.size) // 70))
        self._line_height = round(self.font.size) + 3
        self._boxes: list[_Box] = []
        self._legend: list[tuple[str, Color]] = []

    def draw_mask(self, mask: np.ndarray, color: Color, origin: Sequence[int] = (0, 0)) -> None:
        """Overlay a boolean (h, w) `mask` whose top left corner is at `origin`, (x, y)."""
        if mask.size:
            corners = np.array([origin, np.add(origin, mask.shape[::-1])])
            start, stop = (corners * self.scale).round().astype(int)
            opacity = _resize_image(mask * np.uint8(115), np.maximum(stop - start, 1).tolist())
            self.image.paste(color, tuple(start.tolist()), Image.fromarray(opacity))

    def draw_label_map(self, labels: np.ndarray, colors: Sequence[Color]) -> None:
        """Overlay (H, W) `labels`, which are indices into `colors`."""
        resized_labels: np.ndarray = cv2.resize(
            labels, self.size, interpolation=cv2.INTER_NEAREST_EXACT
        )
        overlay = np.array(colors, np.uint8).take(resized_labels, axis=0)
        self.image = Image.blend(self.image, Image.fromarray(overlay), 0.5)

    def draw_box(
        self, corners: Iterable[float], caption: str, color: Color, dashed: bool = False
    ) -> None:
        """Add a box, (left, top, right, bottom). Earlier boxes have priority for caption space."""
        left, top, right, bottom = (round(float(value) * self.scale) for value in corners)
        scaled_corners = left, top, max(left, right), max(top, bottom)
        self._boxes.append(_Box(scaled_corners, caption, color, dashed))

    def draw_legend(self, entries: Sequence[tuple[str, Color]]) -> None:
        """Add (text, background color) rows to the top left corner."""
        self._legend += entries

    def render_image(self) -> Image.Image:
        """Return the visualization. Captions without a free position are omitted."""
        image = self.image.copy()
        draw = ImageDraw.Draw(image)
        occupied = np.zeros(self.size[::-1], bool)
        for box in reversed(self._boxes):
            self._draw_outline(draw, box)
            left, top, right, bottom = np.maximum(box.corners, 0)
            if min(right - left, bottom - top) < 2.5 * self._line_height:
                occupied[top:bottom, left:right] = True  # A caption would hide this small box.
        row_count = min(MAX_LEGEND_ROWS, self.size[1] // self._line_height)
        for row, (text, color) in enumerate(self._legend[:row_count]):
            self._draw_text(
                draw, occupied, text, color, [(0, row * self._line_height)], allow_overlap=True
            )
        for box in self._boxes:
            if box.caption:
                self._draw_text(
                    draw, occupied, box.caption, box.color, self._get_caption_positions(box)
                )
        return image

    def _draw_outline(self, draw: ImageDraw.ImageDraw, box: _Box) -> None:
        left, top, right, bottom = box.corners
        width = 2 if min(right - left, bottom - top) > 12 else 1
        if not box.dashed:
            draw.rectangle(box.corners, outline=box.color, width=width)
            return
        for x, y in product(range(left, right + 1, 9), (top, bottom)):
            draw.line((x, y, min(x + 5, right), y), box.color, width)
        for x, y in product((left, right), range(top, bottom + 1, 9)):
            draw.line((x, y, x, min(y + 5, bottom)), box.color, width)

    def _get_caption_positions(self, box: _Box) -> list[tuple[int, int]]:
        """Return candidate (x, y) for the caption by preference: above, inside, below, beside."""
        left, top, right, bottom = box.corners
        height, width = self._line_height, self._get_text_width(box.caption)
        rows = top - height, top, bottom + 1, bottom - height
        edges = [(x, y) for x in (left, right - width) for y in rows]
        return [*edges, (right + 1, top), (left - width, top)]

    def _get_text_width(self, text: str) -> int:
        return round(self.font.getlength(sanitize_text(text))) + 4

    def _draw_text(
        self,
        draw: ImageDraw.ImageDraw,
        occupied: np.ndarray,
        text: str,
        color: Color,
        positions: Sequence[tuple[int, int]],
        allow_overlap: bool = False,
    ) -> None:
        """Draw `text` at the first of `positions` that is free, and mark it in `occupied`."""
        height, width = self._line_height, self._get_text_width(text)
        for x, y in positions:
            x, y = max(min(x, self.size[0] - width), 0), max(min(y, self.size[1] - height), 0)
            region = occupied[y : y + height, x : x + width]
            if allow_overlap or not region.any():
                region[...] = True
                draw.rectangle((x, y, x + width - 1, y + height - 1), color)
                text_color = "black" if np.dot(color, (0.3, 0.6, 0.1)) > 120 else "white"
                draw.text((x + 2, y), sanitize_text(text), text_color, self.font)
                return


def sanitize_text(text: str) -> str:
    """Remove line breaks and replace undecodable bytes, as found in class and file names."""
    return " ".join(text.encode(errors="replace").decode().split())


def _resize_image(pixels: np.ndarray, size: Sequence[int]) -> np.ndarray:
    interpolation = cv2.INTER_AREA if size[0] < pixels.shape[1] else cv2.INTER_LINEAR
    return cv2.resize(pixels, tuple(size), interpolation=interpolation)


def _convert_for_display(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Convert any bit depth and channel count to uint8 gray or RGB of `size`, (width, height)."""
    step = max(pixels.shape[1] // size[0] // 3, 1)  # 3 samples per output pixel limit aliasing.
    pixels = np.atleast_3d(pixels)[::step, ::step]
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
        pixels = ((pixels - pixels.min()) * (255 / (np.ptp(pixels) or 1))).astype(np.uint8)
    return _resize_image(pixels, size)

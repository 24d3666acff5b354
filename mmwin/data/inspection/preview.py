"""Render a grid of samples from each split, with the labels that the model receives."""

import io
import math
from collections.abc import Callable
from contextlib import suppress

from PIL import Image, ImageDraw

from mmwin.data.inspection.summary import DatasetSummary, Sample
from mmwin.images import ImageError, read_image
from mmwin.visualization.canvas import Canvas, load_font, sanitize_text

CELL_SIZE, CAPTION_HEIGHT, COLUMN_COUNT, CELL_COUNT = 400, 22, 4, 16
#: The color of regions that are excluded from training and evaluation.
IGNORE_COLOR = (128, 128, 128)
DrawFunction = Callable[[DatasetSummary, Sample, Canvas], None]


def render_preview(summary: DatasetSummary, draw_labels: DrawFunction) -> bytes:
    """Return the preview grid as the contents of a JPEG file."""
    samples_per_split = CELL_COUNT // len(summary.splits)
    selected = [
        (split, sample)
        for split, samples in summary.splits.items()
        for sample in _select_samples(samples, samples_per_split)
    ]
    size = (
        COLUMN_COUNT * CELL_SIZE,
        math.ceil(len(selected) / COLUMN_COUNT) * (CELL_SIZE + CAPTION_HEIGHT),
    )
    preview = Image.new("RGB", size, "white")
    for index, (split, sample) in enumerate(selected):
        cell = Image.new("RGB", (CELL_SIZE - 4, CELL_SIZE + CAPTION_HEIGHT), "white")
        with suppress(ImageError):
            cell.paste(_render_sample(summary, sample, draw_labels), (0, CAPTION_HEIGHT))
        caption = sanitize_text(f"{split}: {sample.image.name}")
        ImageDraw.Draw(cell).text((2, 4), caption, "black", load_font())
        preview.paste(
            cell,
            (
                index % COLUMN_COUNT * CELL_SIZE,
                index // COLUMN_COUNT * (CELL_SIZE + CAPTION_HEIGHT),
            ),
        )
    encoded = io.BytesIO()
    preview.save(encoded, "JPEG", quality=90)
    return encoded.getvalue()


def _select_samples(samples: list[Sample], count: int) -> list[Sample]:
    """Return `count` samples: one per EXIF rotation, as those are error-prone, then a stride."""
    sample_by_orientation = {
        sample.info.orientation: sample for sample in samples if sample.info.orientation != 1
    }
    strided_samples = samples[:: max(1, len(samples) // count)]
    return list(
        {
            id(sample): sample for sample in [*sample_by_orientation.values(), *strided_samples]
        }.values()
    )[:count]


def _render_sample(
    summary: DatasetSummary, sample: Sample, draw_labels: DrawFunction
) -> Image.Image:
    pixels = read_image(sample.image)
    if summary.pixel_format:
        pixels = summary.pixel_format.convert(pixels)
    canvas = Canvas(pixels, (CELL_SIZE - 4, CELL_SIZE - 4))
    draw_labels(summary, sample, canvas)
    return canvas.render_image()

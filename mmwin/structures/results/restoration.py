"""A restorer's result."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from mmwin.images import convert_channels, quantize, to_unit_range, write_png
from mmwin.structures.results.base import PredictionResult
from mmwin.utils.output_ownership import create_file


@dataclass(eq=False)
class RestorationResult(PredictionResult):
    pixels: np.ndarray
    """The restored image, with the shape and dtype of `image`."""
    white_level: int | None

    def draw(self, long_side_range: object = None) -> Image.Image:
        """Return the restored image as 8-bit RGB, at its original size."""
        return Image.fromarray(
            convert_channels(quantize(to_unit_range(self.pixels, self.white_level)), 3)
        )

    def save(self, output_directory: Path, name: str) -> None:
        with create_file(output_directory / f"{name}.png") as temporary_path:
            write_png(temporary_path, self.pixels)

    def get_public_value(self) -> np.ndarray:
        return self.pixels

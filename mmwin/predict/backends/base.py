"""The interface between the inferencers and the runtime that executes a model."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmwin.images import ImageError, PixelFormat, read_image
from mmwin.tasks import Task
from mmwin.utils.tiling import HeightWidth

ModelOutputs = dict[str, Any]


class PreparedInput(NamedTuple):
    """A preprocessed image, in the backend's input format."""

    inputs: Any
    size: HeightWidth
    """The size after resizing."""
    scale: tuple[float, float] = (1, 1)
    """The (x, y) resize factors. Dividing boxes by them gives original image coordinates."""


class InferenceBackend:
    """Reads and preprocesses images, and runs a model. Pixels are (H, W, C) in RGB order."""

    model: Any
    task: Task
    settings: dict[str, Any]
    """The pre- and post-processing settings, under the keys of the ONNX metadata."""
    pixel_format: PixelFormat | None = None
    """The format to convert images to, or None to keep the stored values."""
    batch_size = 1
    """The maximum number of equally sized inputs that `collate_inputs` accepts."""

    def read_image(self, path: Path) -> np.ndarray:
        return self.convert_pixels(read_image(path), path)

    def convert_pixels(self, pixels: np.ndarray, name: object) -> np.ndarray:
        """Convert `pixels` to the model's bit depth and channels. Errors refer to `name`."""
        if not self.task.has_classes:  # Restoration preserves the input's format.
            return pixels
        if self.pixel_format:
            return self.pixel_format.convert(pixels, name)
        image_channels, model_channels = pixels.shape[2], self.settings["channels"]
        if image_channels != model_channels and (image_channels, model_channels) != (1, 3):
            reason = f"it has {image_channels} channels, but the model takes {model_channels}"
            raise ImageError(name, reason, "Use images in the format of the training data.")
        return pixels if image_channels == model_channels else pixels.repeat(3, axis=2)

    def prepare(self, pixels: np.ndarray) -> PreparedInput:
        """Apply the test pipeline to `pixels`."""
        raise NotImplementedError

    def collate_inputs(self, inputs: list[Any]) -> Any:
        [single_input] = inputs
        return single_input

    def run(self, inputs: Any, score_thr: float | None = None) -> ModelOutputs:
        """Run the model, and return arrays under the output names of an exported ONNX file."""
        raise NotImplementedError

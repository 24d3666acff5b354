"""`Predictor`: the Python API for predicting images, videos and directories."""

import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageOps

from mmwin.errors import InvalidArgumentError, require_packages
from mmwin.predict.backends.base import InferenceBackend
from mmwin.predict.inferencer import Inferencer
from mmwin.predict.inputs import Paths, find_inputs
from mmwin.predict.job import PredictionJob, PredictionSummary
from mmwin.predict.video import VideoReader, is_video
from mmwin.utils.output_ownership import create_output_directory

if TYPE_CHECKING:
    from mmengine import Config

MIN_TILE_SIZE = 32


class Predictor:
    """Runs a checkpoint or an ONNX file of any task.

    Args:
        checkpoint: A path, a URL or `hf://owner/name`. A path that ends in .onnx runs in ONNX
            Runtime.
        config: A path, the name of a shipped config, or a `Config`. The default is the config
            embedded in the checkpoint.
        device: Such as "cpu" or "cuda:1". The default is the first CUDA device, else the CPU.
        score_thr: The minimum score of a detection. The default is the threshold stored in the
            checkpoint, else 0.3.
        tile: True for tiles of the training size, an integer for square tiles of that size, or
            False for no tiling. The default is the model's test setting.
    """

    def __init__(
        self,
        checkpoint: str | Path,
        config: "str | Path | Config | None" = None,
        *,
        device: str | None = None,
        score_thr: float | None = None,
        tile: bool | int | None = None,
    ) -> None:
        is_valid_size = isinstance(tile, int) and tile >= MIN_TILE_SIZE
        if not isinstance(tile, bool | None) and not is_valid_size:
            raise InvalidArgumentError(
                f"The size for `tile` must be an integer of at least {MIN_TILE_SIZE}, got {tile!r}."
            )
        backend = _create_backend(checkpoint, config, device)
        self.model, self.task = backend.model, backend.task
        self.inferencer: Inferencer = self.task.get_inferencer_class()(backend, score_thr, tile)

    @property
    def classes(self) -> list[str]:
        """The class names, indexed by label."""
        return self.inferencer.classes.names

    @property
    def score_thr(self) -> float | None:
        """The minimum score of a detection, or None if the model is not a detector."""
        return self.inferencer.score_thr

    def __call__(self, image: Any) -> Any:
        """Return the result for `image`, or a list of results for a list of images.

        An image is a path, a PIL image or an (H, W, 3) RGB array. The result of a restoration
        model is the restored array.
        """
        images = image if isinstance(image, list | tuple) else [image]
        results, batch_size = [], self.inferencer.backend.batch_size
        for start in range(0, len(images), batch_size):
            batch = [self._prepare_image(item) for item in images[start : start + batch_size]]
            results += [
                result.get_public_value() for result in self.inferencer.predict_batch(batch)
            ]
        return results if images is image else results[0]

    def frames(self, video: str | Path) -> Iterator[Any]:
        """Yield the result for each frame of a video file."""
        reader = VideoReader(Path(video).expanduser())
        for frame in reader:
            yield self(frame.pixels)
        reader.check_integrity()

    def run(
        self, images: Paths, out_dir: str | Path | None = None, *, pictures: bool = True
    ) -> PredictionSummary:
        """Predict files and write the results. A file that fails is skipped.

        Args:
            images: One or more images, videos, or directories to search recursively.
            out_dir: A new or empty directory. The default is predictions, then predictions-2, ...
            pictures: Whether to also write visualizations.
        """
        inputs = find_inputs(images)
        output_directory = create_output_directory(out_dir, "predictions")
        return PredictionJob(self.inferencer, output_directory, pictures).run(inputs)

    def _prepare_image(self, image: Any) -> tuple[np.ndarray, Any]:
        pixels = self._load_pixels(image)
        prepared = self.inferencer.prepare(pixels)
        if hint := self.inferencer.get_tiling_hint(pixels, prepared):
            warnings.warn(hint, stacklevel=4)
        return pixels, prepared

    def _load_pixels(self, image: Any) -> np.ndarray:
        backend = self.inferencer.backend
        if isinstance(image, str | os.PathLike):
            path = Path(image).expanduser()
            if is_video(path) or path.is_dir():
                raise InvalidArgumentError(
                    f"`image` must be an image file, got {path}. "
                    "Pass a directory or a video to run(), or a video to frames()."
                )
            return backend.read_image(path)
        if isinstance(image, Image.Image):
            image = _convert_pil_image(image, backend.settings["channels"])
        if not (isinstance(image, np.ndarray) and image.ndim in (2, 3) and image.size):
            shape = f" of shape {tuple(image.shape)}" if hasattr(image, "shape") else ""
            raise InvalidArgumentError(
                "`image` must be a path, a PIL image, a NumPy array of shape (H, W, 3), or a list "
                f"of them, got {type(image).__name__}{shape}."
            )
        return backend.convert_pixels(np.atleast_3d(image), "The image")


def _create_backend(
    checkpoint: str | Path, config: "str | Path | Config | None", device: str | None
) -> InferenceBackend:
    if str(checkpoint).lower().endswith(".onnx"):
        from mmwin.predict.backends.onnxruntime import OnnxRuntimeBackend

        if config is not None:
            raise InvalidArgumentError(
                f"`config` does not apply to {checkpoint}: an ONNX file has its settings in its "
                "metadata. Remove it."
            )
        return OnnxRuntimeBackend(Path(checkpoint).expanduser(), device)
    require_packages()
    from mmwin.predict.backends.pytorch.backend import TorchBackend
    from mmwin.predict.model_loader import load_model
    from mmwin.utils.device import DEFAULT_DEVICE

    return TorchBackend(load_model(checkpoint, config, device or DEFAULT_DEVICE))


def _convert_pil_image(image: Image.Image, channels: int) -> np.ndarray:
    """Return the array that reading the file would give: EXIF-oriented, without transparency."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        return np.asarray(image).astype(np.uint16)
    keeps_mode = image.mode in ("L", "RGB", "I", "F") or (image.mode, channels) == ("RGBA", 4)
    return np.asarray(image if keeps_mode else image.convert("RGB"))

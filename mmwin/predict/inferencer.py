"""Base classes that turn an image into a result, independently of the backend."""

from typing import Any

import cv2
import numpy as np

from mmwin.errors import InvalidArgumentError, MmwinError
from mmwin.predict.backends.base import InferenceBackend, ModelOutputs, PreparedInput
from mmwin.structures.results.base import PredictionResult
from mmwin.utils.tiling import HeightWidth, TileGrid, Window

MAX_ASPECT_RATIO = 1000
MAX_INPUT_PIXELS = 25_000_000


class Inferencer:
    """Predicts images without tiling. `prepare` may run in another thread, ahead of `predict`.

    Args:
        backend: Runs the model.
        score_thr: The minimum score of a detection, or None for the model's default.
        tile: As for `Predictor`.
    """

    score_thr: float | None = None

    def __init__(
        self,
        backend: InferenceBackend,
        score_thr: float | None = None,
        tile: bool | int | None = None,
    ) -> None:
        self.backend, self.settings = backend, backend.settings
        self.classes = backend.task.get_classes(self.settings)
        self.set_threshold(score_thr)
        self.set_tiling(tile)

    def set_threshold(self, score_thr: float | None) -> None:
        if score_thr is not None:
            raise InvalidArgumentError(
                f"`score_thr` applies only to detectors, got {score_thr}. Remove it."
            )

    def set_tiling(self, tile: bool | int | None) -> None:
        if tile:
            raise InvalidArgumentError("`tile` does not apply to classifiers. Remove it.")

    def prepare(self, pixels: np.ndarray) -> Any:
        """Preprocess (H, W, C) RGB `pixels`, and return the `prepared` argument of `predict`."""
        height, width = pixels.shape[:2]
        aspect_ratio = max(height, width) / min(height, width)
        too_thin_message = f"The {width}×{height} image is too thin to be resized. Crop it."
        if aspect_ratio > MAX_ASPECT_RATIO:
            raise MmwinError(too_thin_message)
        try:
            prepared = self.backend.prepare(pixels)
        except cv2.error as error:
            if aspect_ratio < 20:  # Resizing cannot have reduced a side to 0.
                raise
            raise MmwinError(too_thin_message) from error
        if prepared.size[0] * prepared.size[1] > MAX_INPUT_PIXELS:
            raise MmwinError(
                f"The model's input would be {prepared.size[1]}×{prepared.size[0]} pixels, above "
                f"the limit of {MAX_INPUT_PIXELS // 10**6} megapixels. "
                "Try tile=1024, or --tile-size 1024 on the command line."
            )
        return prepared

    def predict(self, pixels: np.ndarray, prepared: Any) -> PredictionResult:
        return self.decode(pixels, self.run(prepared))

    def predict_batch(self, batch: list[tuple[np.ndarray, Any]]) -> list[PredictionResult]:
        """Predict at most `backend.batch_size` pairs of pixels and their `prepare` output."""
        return [self.predict(pixels, prepared) for pixels, prepared in batch]

    def run(self, prepared: PreparedInput) -> ModelOutputs:
        return self.backend.run(prepared.inputs, self.score_thr) | dict(scale=prepared.scale)

    def decode(self, pixels: np.ndarray, outputs: ModelOutputs) -> PredictionResult:
        raise NotImplementedError

    def get_tiling_hint(self, pixels: np.ndarray, prepared: Any) -> str | None:
        """Return a message that recommends tiling if the image would benefit from it."""
        return None


class TiledInferencer(Inferencer):
    """Predicts a large image in overlapping tiles, each preprocessed as a separate image."""

    overlap_ratio = 1 / 4
    """The overlap of adjacent tiles, as a fraction of the tile size."""

    def set_tiling(self, tile: bool | int | None) -> None:
        self.is_tiling_unspecified = tile is None
        if tile is None:
            tile = self.settings.get("tile_size")
        self.tile_size = (
            self._get_training_size() if tile is True else (tile, tile) if tile else None
        )

    def _get_training_size(self) -> HeightWidth:
        """Return the training crop size, else the training image size, else the pipeline's."""
        if side := self.settings.get("tile_size"):
            return side, side
        if size := self.settings.get("image_size"):
            return round(size[1]), round(size[0])
        return self.backend.prepare(np.zeros((512, 512, self.settings["channels"]), np.uint8)).size

    def prepare(self, pixels: np.ndarray) -> Any:
        height, width = pixels.shape[:2]
        if self.tile_size is None or (height <= self.tile_size[0] and width <= self.tile_size[1]):
            return super().prepare(pixels)
        overlap = (
            int(self.tile_size[0] * self.overlap_ratio),
            int(self.tile_size[1] * self.overlap_ratio),
        )
        return TileGrid((height, width), self.tile_size, overlap)

    def predict(self, pixels: np.ndarray, prepared: Any) -> PredictionResult:
        if isinstance(prepared, TileGrid):
            return self.predict_tiles(pixels, prepared)
        return super().predict(pixels, prepared)

    def predict_tiles(self, pixels: np.ndarray, tiles: TileGrid) -> PredictionResult:
        raise NotImplementedError

    def run_tile(self, pixels: np.ndarray, window: Window) -> tuple[np.ndarray, ModelOutputs]:
        """Return the tile at `window`, padded if necessary, and the model's outputs for it."""
        tile = pixels[window]
        assert self.tile_size
        if tile.shape[:2] != self.tile_size and not self.settings.get("tile_size"):
            # Without padding, a narrow image's tiles would be resized by a different factor.
            pad_bottom, pad_right = np.subtract(self.tile_size, tile.shape[:2])
            tile = np.pad(tile, [(0, pad_bottom), (0, pad_right), (0, 0)])
        return tile, self.run(super().prepare(tile))

    def get_tiling_hint(self, pixels: np.ndarray, prepared: Any) -> str | None:
        if not self.is_tiling_unspecified or self.tile_size:
            return None
        (height, width), input_size = pixels.shape[:2], prepared.size
        train_size = self.settings.get("image_size") or input_size[::-1]
        if height * width < 4 * train_size[0] * train_size[1]:
            return None
        return (
            f"This {width}×{height} image is much larger than the training size of "
            f"{train_size[0]:.0f}×{train_size[1]:.0f}, and is scaled by "
            f"{input_size[1] / width:.2g}. If its objects are small, predict it in tiles: "
            "tile=True, or --tile on the command line."
        )

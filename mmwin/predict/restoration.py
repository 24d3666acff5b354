"""Restoration inference. The output has the input's size, bit depth and channel count."""

from dataclasses import fields, replace
from math import inf
from typing import Any

import numpy as np

from mmwin import images
from mmwin.errors import InvalidArgumentError, MmwinError
from mmwin.images import UINT16_MAX, convert_channels, quantize, to_unit_range
from mmwin.predict.backends.base import InferenceBackend
from mmwin.predict.inferencer import Inferencer
from mmwin.structures.results.restoration import RestorationResult
from mmwin.utils.tiling import RestorationTestConfig, Window


class RestorationInferencer(Inferencer):
    def __init__(self, backend: InferenceBackend, *options: Any) -> None:
        super().__init__(backend, *options)
        self.channels = self.settings["channels"]
        if self.channels not in (1, 3):
            raise MmwinError(
                f"The model takes {self.channels} channels, but image files have 1 or 3. "
                "Run it on its dataset: mmwin test CONFIG CHECKPOINT --show-dir DIR"
            )

    def set_tiling(self, tile: bool | int | None) -> None:
        test_config = RestorationTestConfig(
            *(self.settings[field.name] for field in fields(RestorationTestConfig))
        )
        if tile:
            side = test_config.tile_size if tile is True else tile
            overlap = min(test_config.tile_overlap, side // 2)
            test_config = replace(test_config, max_side=side, tile_size=side, tile_overlap=overlap)
        self.test_config = replace(test_config, max_side=inf) if tile is False else test_config

    def prepare(self, pixels: np.ndarray) -> None:
        if pixels.dtype not in (np.uint8, np.uint16) or pixels.shape[2] not in (1, 3):
            raise InvalidArgumentError(
                f"The image must have 1 or 3 channels and dtype uint8 or uint16, got shape "
                f"{pixels.shape} and dtype {pixels.dtype}. Convert it to grayscale or RGB."
            )

    def predict(self, pixels: np.ndarray, prepared: Any) -> RestorationResult:
        (height, width, channels), white_level = (
            pixels.shape,
            get_white_level(pixels, self.settings),
        )

        def read_window(window: Window) -> np.ndarray:
            tile = convert_channels(pixels[window], max(self.channels, channels))
            return to_unit_range(tile, white_level).transpose(2, 0, 1)

        restored = np.empty(pixels.shape, pixels.dtype)
        for window, values in self.test_config.run(
            self._restore_image, read_window, (height, width)
        ):
            values = convert_channels(values.clip(0, 1).transpose(1, 2, 0), channels)
            restored[window] = quantize(values, pixels.dtype, white_level)
        return RestorationResult(pixels, self.classes, restored, white_level)

    def _restore_image(self, image: np.ndarray) -> np.ndarray:
        """Restore a (C, H, W) image. A single-channel model processes each channel separately."""
        channel_groups = np.split(image[None], len(image) // self.channels, axis=1)
        return np.concatenate([self.backend.run(group)["restored"][0] for group in channel_groups])


def get_white_level(pixels: np.ndarray, dataset_meta: dict[str, Any]) -> int | None:
    """Return the white level of a uint16 image, or None for another dtype.

    It is the training data's white level, unless the values clearly have a higher bit depth.
    """
    if pixels.dtype != np.uint16:
        return None
    return images.infer_white_level(pixels.max(), dataset_meta.get("white_level", UINT16_MAX))

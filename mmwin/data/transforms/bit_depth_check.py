"""Name the images that MMCV's loader cannot decode, or would turn nearly black."""

from pathlib import Path
from typing import Any

import cv2

from mmwin.data.transforms.decoder_warnings import name_decoder_warnings
from mmwin.data.transforms.pipelines import iter_pipelines
from mmwin.images import MIN_16BIT_PEAK, UNREADABLE_REASON, ImageError, PixelFormat, read_image

ERROR_HINT = (
    "Pass its dataset with --data, or begin each pipeline with "
    'dict(type="mmwin.LoadImage", dtype="uint16", low=[0], high=[4095]) for your range.'
)


def insert_bit_depth_check(dataset: Any) -> None:
    """Wrap each pipeline's `LoadImageFromFile` in a `CheckedImageLoader`."""
    for transforms in iter_pipelines(dataset):
        if type(transforms[0]).__name__ == "LoadImageFromFile":
            transforms[0] = CheckedImageLoader(transforms[0])


class CheckedImageLoader:
    """Runs MMCV's `loader`, and rereads the file only if the loaded image is dark."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader
        self.loads_8_bits = bool(
            PixelFormat.from_transform_config(dict(vars(loader), type="LoadImageFromFile"))
        )

    def __call__(self, results: dict[str, Any]) -> dict[str, Any] | None:
        path = Path(results["img_path"])
        try:
            with name_decoder_warnings(path):
                loaded = self.loader(results)
        except (AssertionError, AttributeError, OSError, cv2.error) as error:
            # MMCV asserts that the decoder returned an array, or uses the None.
            raise ImageError(path, getattr(error, "strerror", None) or UNREADABLE_REASON) from error
        is_dark = loaded and self.loads_8_bits and loaded["img"].max() < MIN_16BIT_PEAK // 256
        if is_dark and path.is_file():
            pixels = read_image(path)
            if pixels.dtype != "uint8" and pixels.any():
                reason = f"the config's loader turns its {pixels.dtype} values nearly black"
                raise ImageError(path, reason, ERROR_HINT)
        return loaded

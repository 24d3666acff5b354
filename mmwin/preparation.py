"""Preprocess an image for an exported model, from the ONNX metadata alone and without PyTorch.

Sizes are rounded as in the OpenMMLab libraries, so the input equals their test pipeline's.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from mmwin.errors import MmwinError
from mmwin.images import UNREADABLE_REASON, ImageError, PixelFormat, read_image

Step = Mapping[str, Any]
OPENCV_INTERPOLATIONS = dict(
    nearest=cv2.INTER_NEAREST,
    bilinear=cv2.INTER_LINEAR,
    bicubic=cv2.INTER_CUBIC,
    area=cv2.INTER_AREA,
    lanczos=cv2.INTER_LANCZOS4,
)
DECODER_FLAGS = dict(
    color=cv2.IMREAD_COLOR,
    grayscale=cv2.IMREAD_GRAYSCALE,
    unchanged=cv2.IMREAD_UNCHANGED,
    color_ignore_orientation=cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION,
    grayscale_ignore_orientation=cv2.IMREAD_GRAYSCALE | cv2.IMREAD_IGNORE_ORIENTATION,
)


def load_pixels(path: str | Path, metadata: Mapping[str, Any]) -> np.ndarray:
    """Read an image file as the model's loader does: `(H, W, C)`, with color in RGB order."""
    if not (decoder := metadata.get("decoder")):
        pixels, pixel_format = read_image(path), metadata.get("pixel_format")
        return PixelFormat(**pixel_format).convert(pixels, path) if pixel_format else pixels
    try:
        if decoder == "tifffile":
            import tifffile

            return np.atleast_3d(tifffile.imread(path))
        decoded = cv2.imdecode(np.fromfile(path, np.uint8), DECODER_FLAGS[decoder])
    except Exception as error:  # Each decoder raises different exception types.
        raise ImageError(path, getattr(error, "strerror", None) or UNREADABLE_REASON) from error
    if decoded is None:
        raise ImageError(path, UNREADABLE_REASON)
    return decoded[..., ::-1] if decoded.shape[2:] == (3,) else np.atleast_3d(decoded)


def pad_inputs(
    images: np.ndarray, height: int, width: int, divisor: int, value: float
) -> np.ndarray:
    """Pad (N, C, H, W) at the bottom and right to `height`, `width` and multiples of `divisor`."""
    bottom = _round_up(max(height, images.shape[2]), divisor) - images.shape[2]
    right = _round_up(max(width, images.shape[3]), divisor) - images.shape[3]
    return np.pad(images, [(0, 0), (0, 0), (0, bottom), (0, right)], constant_values=value)


def prepare(
    pixels: np.ndarray, metadata: Mapping[str, Any], resize: bool = True
) -> tuple[np.ndarray, tuple[float, float]]:
    """Convert `(H, W, C)` pixels, with color in RGB order, to the model's input.

    Args:
        pixels: The result of `load_pixels`.
        metadata: The ONNX file's metadata, with each value parsed as JSON.
        resize: If False, skip `metadata["steps"]` and only normalize.

    Returns:
        The float32 input `(1, C, H, W)`, and the scale factors of the width and the height.
    """
    steps = metadata["steps"] if resize else []
    if steps is None:
        raise MmwinError(
            "The ONNX file's metadata has steps=null, because its test pipeline has a transform "
            "that export does not support. Predict with the checkpoint."
        )
    if metadata.get("to_float32"):
        pixels = pixels.astype(np.float32)
    scale = np.ones(2)
    for step in steps:
        if step["type"] == "crop":
            pixels = _crop_center(pixels, step["height"], step["width"])
        elif step["type"] == "pad":
            pixels = _pad_image(pixels, step)
        else:
            height, width = pixels.shape[:2]
            size = _compute_target_size(step, width, height)
            scale *= np.divide(size, (width, height))
            pixels = _resize_image(pixels, size, step)
    channels_first = np.atleast_3d(pixels).transpose(2, 0, 1)
    channels_first = channels_first[::-1] if metadata.get("order") == "BGR" else channels_first
    images = channels_first.astype(np.float32, order="C")
    images -= np.array(metadata["mean"], np.float32)[:, None, None]
    images /= np.array(metadata["std"], np.float32)[:, None, None]
    return images[None], (float(scale[0]), float(scale[1]))


def _compute_target_size(step: Step, width: int, height: int) -> tuple[int, int]:
    """Return the (width, height) that a resizing `step` produces."""
    match step["type"]:
        case "resize":
            return step["width"], step["height"]
        case "multiple":
            return _round_up(width, step["divisor"]), _round_up(height, step["divisor"])
        case "edge":
            length = step["length"]
            is_width = dict(short=width < height, long=width > height, width=True, height=False)
            if is_width[step["edge"]]:
                return length, max(length * height // width, 1)
            return max(length * width // height, 1), length
        case "fit":
            factor = min(step["long"] / max(width, height), step["short"] / min(width, height))
            return _scale_length(width, factor), _scale_length(height, factor)
        case "scale":
            size = _scale_length(width, step["x"]), _scale_length(height, step["y"])
            fit = dict(type="fit", long=max(size), short=min(size))
            return _compute_target_size(fit, width, height) if step["keep_ratio"] else size
    raise MmwinError(
        f"The ONNX file's metadata has the unknown step type {step['type']!r}. Upgrade mmwin."
    )


def _scale_length(length: int, factor: float) -> int:
    return max(int(length * factor + 0.5), 1)


def _round_up(length: int, divisor: int) -> int:
    return -(-length // divisor) * divisor


def _resize_image(pixels: np.ndarray, size: tuple[int, int], step: Step) -> np.ndarray:
    if step["backend"] == "pillow":
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
        return np.asarray(image.resize(size, Image.Resampling[step["interpolation"].upper()]))
    return cv2.resize(pixels, size, interpolation=OPENCV_INTERPOLATIONS[step["interpolation"]])


def _crop_center(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    top = max(round((pixels.shape[0] - height) / 2), 0)
    left = max(round((pixels.shape[1] - width) / 2), 0)
    return pixels[top : top + height, left : left + width]


def _pad_image(pixels: np.ndarray, step: Step) -> np.ndarray:
    """Pad the bottom and the right with `step["value"]`, which is in RGB order."""
    height, width = pixels.shape[:2]
    size = max(height, step["height"]), max(width, step["width"])
    size = (max(size), max(size)) if step["square"] else size
    pixels = np.atleast_3d(pixels)
    shape = (*(_round_up(side, step["divisor"]) for side in size), pixels.shape[2])
    padded = np.full(shape, step["value"], pixels.dtype)
    padded[:height, :width] = pixels
    return padded

"""Read and write images as (H, W, C) arrays in RGB order. This module does not import PyTorch."""

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import cv2
import numpy as np
from PIL import Image

from mmwin.errors import MmwinError
from mmwin.utils.fileio import walk_files
from mmwin.utils.output_ownership import write_atomically

if TYPE_CHECKING:
    import torch

IMAGE_SUFFIXES = {
    *(".bmp", ".jfif", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
    *(".avif", ".gif", ".heic"),  # Listed so that they are reported if OpenCV cannot read them.
}
#: The maximum pixel count of an image, such as 25,000 x 20,000, and its maximum decoded size.
MAX_PIXELS, MAX_BYTES = 500_000_000, 4_000_000_000
#: A 16-bit image whose maximum is below this value uses at most 14 bits.
MIN_16BIT_PEAK = 2**14
UINT16_MAX = 2**16 - 1
#: Noise may raise values to this multiple of the white level.
MAX_WHITE_LEVEL_RATIO = 1.25
#: The usual marks for missing data in high-bit-depth images.
NO_DATA_VALUES = (-32768, -9999, 65535)
#: The approximate number of pixels on which an image's value range is checked.
RANGE_CHECK_PIXEL_COUNT = 2**14
EXIF_ORIENTATION = 0x0112
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
UNREADABLE_REASON = "it is not a readable image"
_pillow_limit_lock = threading.Lock()


class ImageError(MmwinError):
    """An image is unusable. `reason` is the cause, without the image's name.

    A data loader reconstructs a worker's exception from the message alone, so `reason` is optional.
    """

    def __init__(
        self, image: object, reason: str = "", hint: str = "Replace or remove it."
    ) -> None:
        super().__init__(f"{image}: {reason}. {hint}" if reason else image)
        self.reason = reason


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def list_images(directory: Path) -> list[Path]:
    """Return every image under `directory`, sorted, and print the skipped paths to stderr."""

    def print_skipped(path: Path, reason: str) -> None:
        print(f"Skipped {path}, because {reason}.", file=sys.stderr)

    return [*filter(is_image, walk_files(directory, print_skipped))] if directory.is_dir() else []


def read_image(path: str | Path) -> np.ndarray:
    """Return the (H, W, C) pixels in their stored dtype, with EXIF orientation and no alpha.

    A TIFF keeps all its channels, in their stored order. Other formats have one or three.
    """
    if Path(path).exists() and not Path(path).is_file():
        raise ImageError(path, "it is not a regular file")
    try:
        with open(path, "rb") as file:
            is_tiff = file.read(4) in TIFF_SIGNATURES
            file.seek(0)
            return _read_tiff(file) if is_tiff else _read_non_tiff(file)
    except ImageError:
        raise
    except MemoryError as error:
        raise ImageError(path, "it does not fit in memory", "Split it into tiles.") from error
    except Exception as error:  # Each decoder has exceptions of its own.
        raise ImageError(path, getattr(error, "strerror", None) or UNREADABLE_REASON) from error


@contextmanager
def open_header(file: BinaryIO) -> Iterator[Image.Image]:
    """Open `file` with Pillow, applying `MAX_PIXELS` instead of Pillow's lower limit."""
    with _pillow_limit_lock:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            image = Image.open(file)
        finally:
            Image.MAX_IMAGE_PIXELS = limit
    with image:
        _check_size_limit(file, *image.size)
        yield image


def _check_size_limit(file: BinaryIO, width: int, height: int, pixel_bytes: int = 1) -> None:
    if width * height > min(MAX_PIXELS, MAX_BYTES // pixel_bytes):
        limit = f"{MAX_PIXELS // 10**6} megapixels or {MAX_BYTES // 10**9} GB"
        reason = f"its size, {width:,} x {height:,}, exceeds the limit of {limit}"
        raise ImageError(file.name, reason, "Split it into tiles.")


def _read_non_tiff(file: BinaryIO) -> np.ndarray:
    orientation = None
    # OpenCV supports formats that Pillow does not.
    with suppress(Image.UnidentifiedImageError), open_header(file) as image:
        if image.format in ("AVIF", "WEBP"):  # OpenCV ignores some of their rotations.
            orientation = image.getexif().get(EXIF_ORIENTATION, 1)
    if orientation is None:
        return _decode_with_opencv(file)
    return _apply_orientation(_decode_with_opencv(file, cv2.IMREAD_IGNORE_ORIENTATION), orientation)


def _apply_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return the upright view of `pixels` that are stored with a TIFF or EXIF `orientation`."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1
    return pixels[::row_step, ::column_step]


def _decode_with_opencv(file: BinaryIO, flags: int = 0) -> np.ndarray:
    file.seek(0)
    flags |= cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), flags)
    if pixels is None:
        raise ImageError(file.name, UNREADABLE_REASON)
    return np.atleast_3d(pixels)[..., ::-1]


def _read_tiff(file: BinaryIO) -> np.ndarray:
    """Decode a TIFF with tifffile, or with OpenCV if it needs a color conversion or a codec.

    OpenCV drops channels, premultiplies by the fourth, and mirrors tiles one by one.
    """
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        series = tiff.series[0]
        page, height, width = (
            series.keyframe,
            series.keyframe.imagelength,
            series.keyframe.imagewidth,
        )
        channel_count, item_size = series.size // (height * width), series.dtype.itemsize
        _check_size_limit(file, width, height, channel_count * item_size)
        is_color = page.photometric > tifffile.PHOTOMETRIC.MINISBLACK
        is_standard_image = len(series) == 1 and (
            channel_count == 1 or (is_color and not page.extrasamples)
        )
        is_inverted = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE
        is_jpeg = page.compression == tifffile.COMPRESSION.JPEG and page.planarconfig == 1
        is_gray_or_rgb = page.photometric <= tifffile.PHOTOMETRIC.RGB or (
            is_jpeg and page.photometric == tifffile.PHOTOMETRIC.YCBCR
        )
        needs_conversion = not is_gray_or_rgb or page.bitspersample != 8 * item_size
        if (
            is_standard_image
            and needs_conversion
            and (item_size == 1 or (series.dtype == np.uint16 and page.planarconfig == 1))
        ):
            return _decode_with_opencv(file)
        if page.compression in tifffile.TIFF.DECOMPRESSORS:
            axes = [series.axes.index(axis) for axis in "YX"]
            pixels = np.moveaxis(series.asarray(), axes, [0, 1]).reshape(
                height, width, channel_count
            )
            if is_inverted and channel_count == 1 and pixels.dtype.kind == "u":
                pixels = 2**page.bitspersample - 1 - pixels
            pixels = _apply_orientation(pixels, page.tags.valueof(EXIF_ORIENTATION, 1))
        elif is_standard_image and (page.planarconfig == 1 or item_size == 1):
            return _decode_with_opencv(file)
        elif (len(series), channel_count, item_size, page.extrasamples) == (1, 4, 1, (2,)):  # RGBA
            with open_header(file) as image:
                pixels = np.asarray(image)
        else:
            reason = f"its {channel_count} channels need a decoder that is not installed"
            raise ImageError(file.name, reason, "Run: pip install imagecodecs")
    return (
        pixels[..., :-1]
        if page.extrasamples in [(1,), (2,)] and _has_alpha_channel(pixels)
        else pixels
    )


def _has_alpha_channel(pixels: np.ndarray) -> bool:
    """Return whether the last channel is mostly opaque. Tools also tag infrared as alpha."""
    last_channel = pixels[..., -1]
    opaque_count = np.count_nonzero(
        last_channel == (np.iinfo(last_channel.dtype).max if last_channel.dtype.kind == "u" else 1)
    )
    return bool(opaque_count > 0.9 * np.count_nonzero(last_channel))


@dataclass(frozen=True)
class PixelFormat:
    """A model's 8-bit input format, and the conversion of stored pixel values to it.

    High-bit-depth images have the type `dtype`. Each of their channels is scaled so that `low`
    becomes 0 and `high` 255. The fields are the arguments of the transform `mmwin.LoadImage`.
    """

    channels: int = 3
    dtype: str = "uint8"
    low: Sequence[float] = (0,)
    high: Sequence[float] = (65535,)

    @staticmethod
    def from_transform_config(transform: Mapping[str, Any]) -> "PixelFormat | None":
        """Return the format that a loading `transform` produces, or None if it keeps raw values."""
        type_name = str(transform["type"]).rpartition(".")[2]
        if type_name == "LoadImage":
            names = [field.name for field in fields(PixelFormat)]
            return PixelFormat(**{name: transform[name] for name in names if name in transform})
        channels = {"color": 3, "grayscale": 1}.get(transform.get("color_type", "color"))
        if type_name == "LoadImageFromFile" and channels:
            return (
                None if transform.get("imdecode_backend") == "tifffile" else PixelFormat(channels)
            )
        return None

    def convert(self, pixels: np.ndarray, name: object = "The image") -> np.ndarray:
        """Return `pixels` as (H, W, `channels`) uint8. `name` identifies the image in errors."""
        self.check_compatible(pixels, name)
        if pixels.dtype != np.uint8:
            pixels = self._stretch_to_uint8(pixels)
        return convert_channels(pixels, self.channels)

    def check_compatible(self, pixels: np.ndarray, name: object) -> None:
        """Raise `ImageError` if the channel count or the value range of `pixels` is unsupported."""
        channel_count, hint = (
            pixels.shape[2],
            "Use images like those that the model was trained on.",
        )
        if channel_count != self.channels and not {channel_count, self.channels} <= {1, 3}:
            reason = f"it has {channel_count} channels, but the model takes {self.channels}"
            raise ImageError(name, reason, hint)
        if pixels.dtype == np.uint8:
            return
        if self.dtype == "uint8":  # A full-range 16-bit image can be scaled to 8 bits.
            is_compatible = pixels.dtype == np.uint16 and pixels.max() >= MIN_16BIT_PEAK
        else:
            is_compatible = (pixels.dtype.kind == "f") == (np.dtype(self.dtype).kind == "f")
        if not is_compatible:
            reason = (
                f"it holds {pixels.dtype} values on another scale than the model's {self.dtype}"
            )
            raise ImageError(name, reason, hint)
        if self._is_out_of_range(pixels):
            value_range = f"{min(self.low):g} to {max(self.high):g}"
            reason = f"its values are far outside the model's range, {value_range}"
            raise ImageError(name, reason, hint)

    def _is_out_of_range(self, pixels: np.ndarray) -> bool:
        """Return whether clipping would erase a channel, rather than outliers or a background.

        It would if nearly all values are well beyond either end. It also would if a tenth exceed
        the range by its width and outnumber those inside it, as for an image of a higher bit depth.
        """
        stride = 1 + int((pixels.shape[0] * pixels.shape[1] / RANGE_CHECK_PIXEL_COUNT) ** 0.5)
        values = pixels[::stride, ::stride].reshape(-1, pixels.shape[2]).astype(np.float64)
        values[~(np.abs(values) < 1e30) | np.isin(values, NO_DATA_VALUES)] = np.nan
        low, high = (np.array(bound[: pixels.shape[2]]) for bound in (self.low, self.high))
        fractions = (values - low) / (high - low)
        valid_count = (~np.isnan(values)).sum(0)
        # A black image, such as an empty tile, is valid on any scale.
        outside_count = ((np.abs(fractions - 0.5) > 0.75) & (values != 0)).sum(0)
        inside_count, above_count = (
            ((fractions > 0) & (fractions < 1)).sum(0),
            (fractions > 2).sum(0),
        )
        is_higher_depth = above_count > np.maximum(0.1 * valid_count, inside_count)
        return bool((is_higher_depth | (outside_count > 0.99 * valid_count)).any())

    def _stretch_to_uint8(self, pixels: np.ndarray) -> np.ndarray:
        low, high = (
            np.array(bound[: pixels.shape[2]], np.float64) for bound in (self.low, self.high)
        )
        stretched = np.empty(pixels.shape, np.uint8)
        chunk_rows = max(1, 2**20 // pixels[0].size)  # Bounds the floating-point memory.
        for top in range(0, len(pixels), chunk_rows):
            chunk = (pixels[top : top + chunk_rows].clip(low, high) - low) * (255 / (high - low))
            stretched[top : top + chunk_rows] = np.nan_to_num(chunk.round(), copy=False)
        return stretched


def write_png(path: Path, image: np.ndarray) -> None:
    """Write an 8-bit or 16-bit (H, W, C) `image` atomically, creating the parent directory."""
    with write_atomically(path) as partial:
        partial.write_bytes(cv2.imencode(".png", image[..., ::-1])[1].tobytes())


def convert_channels(image: np.ndarray, channels: int) -> np.ndarray:
    """Convert an (H, W, C) `image` from gray to RGB, or from RGB to luma, to have `channels`."""
    if image.shape[2] == channels:
        return image
    conversion = cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY
    return np.atleast_3d(cv2.cvtColor(image, conversion))


def to_unit_range(image: np.ndarray, white_level: int | None = None) -> np.ndarray:
    """Convert integer pixels to float32 in [0, 1]. Floats are assumed to be in that range.

    `white_level` is the value that becomes 1, by default the maximum of the dtype.
    """
    peak = white_level or (np.iinfo(image.dtype).max if image.dtype.kind == "u" else 1)
    return np.divide(image, peak, dtype=np.float32, order="C")


def quantize(
    image: np.ndarray, dtype: Any = np.uint8, white_level: int | None = None
) -> np.ndarray:
    """Round values in [0, 1] to integer pixels. This is the inverse of `to_unit_range`."""
    return (image * (white_level or np.iinfo(dtype).max)).round().astype(dtype)


def to_tensor(image: np.ndarray) -> "torch.Tensor":
    """Convert (H, W, C) pixels to a (C, H, W) tensor in [0, 1]."""
    import torch

    return torch.from_numpy(to_unit_range(image)).permute(2, 0, 1)


def to_array(image: "torch.Tensor") -> np.ndarray:
    """Convert a (C, H, W) tensor on any device to an (H, W, C) array."""
    return image.permute(1, 2, 0).cpu().numpy()


def infer_white_level(peak: float, current_level: int = 0) -> int:
    """Return the white level of 16-bit files whose maximum value is `peak`.

    This is `current_level`, unless `peak` exceeds it by more than noise can. Otherwise it is the
    maximum of the smallest bit depth, 8, 10, 12, 14 or 16, that can represent `peak`.
    """
    if current_level and peak <= MAX_WHITE_LEVEL_RATIO * current_level:
        return current_level
    return next((2**bits - 1 for bits in range(8, 16, 2) if peak < 2**bits), UINT16_MAX)

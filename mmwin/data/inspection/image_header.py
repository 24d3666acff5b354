"""Read an image's size, dtype and fingerprint, decoding the pixels only if necessary."""

import hashlib
import os
from pathlib import Path
from typing import BinaryIO, NamedTuple

from PIL import Image

from mmwin.errors import MmwinError
from mmwin.images import EXIF_ORIENTATION, UNREADABLE_REASON, ImageError, open_header, read_image

JPEG_END_MARKER = b"\xff\xd9"
PNG_BIT_DEPTH_OFFSET = 24  # The file offset of the IHDR field with the bits per sample.
FINGERPRINT_CHUNK_BYTES = 2**15


class ImageInfo(NamedTuple):
    #: (width, height) after any EXIF rotation.
    size: tuple[int, int]
    #: A content hash, equal for every copy of the file regardless of its name.
    fingerprint: str
    #: A grayscale image counts as 3.
    channels: int = 3
    dtype: str = "uint8"
    #: The EXIF orientation. 1 is upright; from 5 on, the stored width and height are swapped.
    orientation: int = 1

    def check_label_size(self, size: tuple[object, object], image: Path, source: Path) -> None:
        """Raise unless `size`, the (width, height) in the label file `source`, matches `image`."""
        declared, actual = [str(side).removesuffix(".0") for side in size], [*map(str, self.size)]
        if declared == actual:
            return
        mismatch = "{} is {}x{}, but {} says {}x{}.".format(image, *self.size, source, *declared)
        if self.orientation >= 5 and declared == actual[::-1]:
            raise MmwinError(
                f"{mismatch} The image has EXIF orientation {self.orientation} "
                "and is read upright. "
                "If it was annotated as stored, remove the tag (exiftool -Orientation= FILE); "
                "if it was annotated upright, correct the labels' width and height."
            )
        raise MmwinError(
            f"{mismatch} Use the image that was annotated, or resize the labels with it."
        )


def probe_image(path: Path) -> ImageInfo:
    """Return the `ImageInfo` of `path`. Raise `ImageError` if the file is unreadable."""
    try:
        with open(path, "rb") as file:
            if info := _probe_header(file):
                return info
            fingerprint = _fingerprint_file(file)
    except OSError as error:
        raise ImageError(path, error.strerror or UNREADABLE_REASON) from error
    pixels = read_image(path)
    height, width, channels = pixels.shape
    return ImageInfo(
        (width, height), fingerprint, 3 if channels == 1 else channels, pixels.dtype.name
    )


def _probe_header(file: BinaryIO) -> ImageInfo | None:
    """Inspect a complete JPEG or PNG without decoding it. Return None for other files."""
    try:
        with open_header(file) as image:
            if image.format in ("JPEG", "MPO"):
                return _probe_jpeg(image, file)
            if image.format != "PNG" or "exif" in image.info:
                return None
            image.verify()
            file.seek(PNG_BIT_DEPTH_OFFSET)
            dtype = "uint16" if file.read(1) == b"\x10" else "uint8"
            return ImageInfo(image.size, _fingerprint_file(file), dtype=dtype)
    except Image.UnidentifiedImageError:
        return None
    except (OSError, ImageError):
        raise
    except Exception:  # Malformed metadata: fall back to the full decoder.
        return None


def _probe_jpeg(image: Image.Image, file: BinaryIO) -> ImageInfo:
    """Inspect a JPEG.

    The fingerprint covers the length and both ends of the compressed data, so it does not depend on
    the metadata tags.
    """
    start = file.tell()
    first_chunk, length = file.read(FINGERPRINT_CHUNK_BYTES), file.seek(0, os.SEEK_END) - start
    file.seek(-min(FINGERPRINT_CHUNK_BYTES, length), os.SEEK_END)
    last_chunk = file.read()
    if not last_chunk.endswith(JPEG_END_MARKER):
        image.load()  # Raises if the file is truncated, but accepts a camera's trailing data.
    exif = Image.Exif()  # getexif() would also read XMP, which OpenCV ignores.
    exif.load(image.info.get("exif", b""))
    orientation = exif.get(EXIF_ORIENTATION) or 1
    size = image.size[::-1] if orientation in (5, 6, 7, 8) else image.size
    return ImageInfo(
        size,
        compute_digest(b"%d %b%b" % (length, first_chunk, last_chunk)),
        orientation=orientation,
    )


def _fingerprint_file(file: BinaryIO) -> str:
    file.seek(0)
    return compute_digest(file.read())


def compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:14]

"""COCO run-length encoding (RLE), in time proportional to the object's size, not the image's."""

from typing import Any

import cv2
import numpy as np

from mmwin.utils.tiling import HeightWidth


def encode_mask(mask: np.ndarray) -> dict[str, Any]:
    """Return the same RLE as `pycocotools.mask.encode` for an (H, W) mask."""
    pixels = mask.astype(bool, copy=False)
    left, top, width, height = cv2.boundingRect(pixels.view(np.uint8))
    return encode_patch(pixels[top : top + height, left : left + width], (left, top), mask.shape)


def encode_patch(pixels: np.ndarray, origin: tuple[int, int], size: HeightWidth) -> dict[str, Any]:
    """Encode a mask of `size` that is empty except for the boolean `pixels` at `origin`, (x, y)."""
    (left, top), (height, width) = origin, size
    columns, rows = np.nonzero(np.diff(pixels.T, axis=1, prepend=False, append=False))
    # Runs are column-major: one that reaches the last row may continue in the next column.
    edges, occurrences = np.unique((columns + left) * height + rows + top, return_counts=True)
    edges = edges[(occurrences == 1) & (edges < height * width)]
    return compress_rle(dict(size=size, counts=np.diff(edges, prepend=0, append=height * width)))


def compress_rle(rle: dict[str, Any]) -> dict[str, Any]:
    """Return `rle` with its `counts` in COCO's string format, if they are an array of lengths."""
    from pycocotools.mask import frPyObjects  # Installed with mmdet, and by the extra `onnx`.

    if not isinstance(rle["counts"], np.ndarray):
        return rle
    return frPyObjects(dict(size=list(rle["size"]), counts=rle["counts"].tolist()), *rle["size"])


def decode_columns(rle: dict[str, Any]) -> tuple[np.ndarray, int]:
    """Decode the columns that the object spans: return `(H, w)` uint8 pixels, and the first's x."""
    height, width = rle["size"]
    edges = np.cumsum(_decompress_counts(rle["counts"]))
    edges = edges[: len(edges) // 2 * 2].clip(0, height * width)  # Each run's start and stop.
    if not len(edges):
        return np.zeros((height, 0), np.uint8), 0
    left, right = int(edges[0] // height), int(-(-edges[-1] // height))
    lengths = np.diff(np.concatenate([[left * height], edges, [right * height]]))
    values = (np.arange(len(lengths)) % 2).astype(np.uint8)
    return values.repeat(lengths).reshape(right - left, height).T, left


def _decompress_counts(counts: str | bytes) -> np.ndarray:
    """Return the run lengths in a string of COCO's format.

    Each character, less 48, holds five bits of a signed little-endian number, and a sixth bit if
    the number continues. From the fourth on, a number is relative to the last run but one.
    """
    text = counts.encode() if isinstance(counts, str) else counts
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - 48
    if not len(stops := np.flatnonzero(codes < 32) + 1):
        return stops
    starts = np.concatenate([[0], stops[:-1]])
    digits = codes & 31
    digits[stops - 1] -= 2 * (digits[stops - 1] & 16)
    positions = np.arange(len(codes)) - starts.repeat(stops - starts)
    lengths = np.add.reduceat(digits << 5 * positions, starts)
    lengths[1::2], lengths[2::2] = lengths[1::2].cumsum(), lengths[2::2].cumsum()
    return lengths

"""Transforms that apply identically to a sample's `input` and `target`, both (H, W, C).

Pixels keep their stored integer type until they are packed, so a crop of a large image is cheap.
"""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.structures import BaseDataElement

from mmwin.errors import InvalidArgumentError, MmwinError
from mmwin.images import ImageError, convert_channels, read_image, to_tensor, to_unit_range
from mmwin.registry import TRANSFORMS
from mmwin.utils.output_ownership import write_atomically

DataInfo = dict[str, Any]


def _map_images(sample: DataInfo, transform: Callable[[Any], np.ndarray]) -> DataInfo:
    return sample | {key: transform(sample[key]) for key in ("input", "target") if key in sample}


def _get_height_width(sample: DataInfo) -> np.ndarray:
    return np.array(sample["target" if "target" in sample else "input"].shape[:2])


def _normalize_image(sample: DataInfo, key: str) -> np.ndarray:
    """Return `sample[key]` as float32, scaled so that the white level is 1."""
    image = sample[key]
    return to_unit_range(image, sample.get("white_level") if image.dtype == np.uint16 else None)


def _read_cached(path: Path, cache_dir: Path) -> np.ndarray:
    """Return a memory map of the image's decoded pixels, which are cached on first use."""
    cache_key = os.fsencode(f"{path.resolve()} {path.stat().st_mtime_ns}")
    cache_file = cache_dir / f"{hashlib.sha256(cache_key).hexdigest()[:32]}.npy"
    if not cache_file.exists():
        try:
            with write_atomically(cache_file) as temporary_file:  # Loader workers may race.
                np.save(temporary_file, np.ascontiguousarray(read_image(path)))
        except OSError as error:
            raise MmwinError(
                f"Cannot cache decoded images in {cache_dir}: {error}. Choose another directory, "
                "or None, with --cfg-options train_dataloader.dataset.cache_dir=DIR"
            ) from error
    return np.load(cache_file, mmap_mode="r")


@TRANSFORMS.register_module()
@dataclass
class LoadImagePair:
    """Reads `input` and `target` as RGB (`channels=3`) or gray (`channels=1`).

    Each is a path, an array, or a list of them to stack as channels. A sample may also name a
    `region` to crop, a `cache_dir` for decoded pixels, and the `white_level` of 16-bit files.
    """

    channels: int = 3

    def __post_init__(self) -> None:
        if self.channels not in (1, 3):
            raise InvalidArgumentError(
                f"LoadImagePair: `channels` must be 1 or 3, got {self.channels}."
            )

    def __call__(self, sample: DataInfo) -> DataInfo:
        loaded = _map_images(
            sample, lambda source: self._load_source(source, sample.get("cache_dir"))
        )
        if "input" in loaded and loaded["input"].shape[:2] != tuple(_get_height_width(loaded)):
            raise MmwinError(
                f"{sample['input']} has height and width {loaded['input'].shape[:2]}, but "
                f"{sample['target']} has {loaded['target'].shape[:2]}. Resize or remove the pair."
            )
        return _map_images(loaded, lambda image: image[sample.get("region", ...)])

    def _load_source(self, source: Any, cache_dir: Path | None) -> np.ndarray:
        if isinstance(source, list):
            return np.dstack([self._load_source(view, cache_dir) for view in source])
        if not isinstance(source, np.ndarray):
            path = source
            source = _read_cached(path, cache_dir) if cache_dir else read_image(path)
            if source.dtype not in (np.uint8, np.uint16) or source.shape[2] not in (1, 3):
                reason = f"it has {source.shape[2]} channels of {source.dtype}"
                raise ImageError(path, reason, "Save it as gray or RGB, with 8 or 16 bits.")
        return convert_channels(source, self.channels)


@TRANSFORMS.register_module()
@dataclass
class PairedCrop:
    """A random crop of `size`, a side or (height, width). A smaller image is mirrored to fit."""

    size: int | tuple[int, int]

    def __call__(self, sample: DataInfo) -> DataInfo:
        height, width = size = np.broadcast_to(self.size, 2)
        margin = _get_height_width(sample) - size
        top, left = np.random.randint(margin.clip(min=0) + 1)
        padding = [(0, amount) for amount in (-margin).clip(min=0)] + [(0, 0)]
        region = np.s_[top : top + height, left : left + width]
        return _map_images(sample, lambda image: np.pad(image[region], padding, "symmetric"))


@TRANSFORMS.register_module()
@dataclass
class PairedCenterCrop:
    """A center crop of at most `size`, a side or (height, width)."""

    size: int | tuple[int, int]

    def __call__(self, sample: DataInfo) -> DataInfo:
        height, width = size = np.broadcast_to(self.size, 2)
        top, left = (_get_height_width(sample) - size).clip(min=0) // 2
        return _map_images(sample, lambda image: image[top : top + height, left : left + width])


@TRANSFORMS.register_module()
class PairedFlipTurn:
    """A random flip or 90-degree rotation that keeps the shape: 8 for a square, else 4."""

    def __call__(self, sample: DataInfo) -> DataInfo:
        height, width = _get_height_width(sample)
        row_step, column_step, order = np.random.choice([1, -1], 3)
        axes = (1, 0, 2) if height == width and order < 0 else (0, 1, 2)
        return _map_images(sample, lambda image: image[::row_step, ::column_step].transpose(axes))


@TRANSFORMS.register_module()
@dataclass
class AddGaussianNoise:
    """Generates `input` from `target`, clipped to [0, 1] as a saved image would be.

    `sigma` is on the scale of 0 to 255; from a (low, high) range one is drawn for each sample.
    With a `seed`, a sample gets the same noise every time, as validation needs.
    """

    sigma: float | tuple[float, float]
    seed: int | None = None

    def __call__(self, sample: DataInfo) -> DataInfo:
        if "input" in sample:
            raise MmwinError(
                f"AddGaussianNoise would replace the input of {sample['name']}. "
                "Remove it from the pipeline, or use mmwin.CleanImageDataset."
            )
        seed = np.random.randint(2**31) if self.seed is None else (self.seed, sample["sample_idx"])
        generator = np.random.default_rng(seed)
        sigma = generator.uniform(*np.broadcast_to(self.sigma, 2)) / 255
        clean = _normalize_image(sample, "target")
        noisy = clean + sigma * generator.standard_normal(clean.shape, np.float32)
        return sample | {"input": noisy.clip(0, 1)}


@TRANSFORMS.register_module()
class PackImagePair:
    """Packs the (C, H, W) `inputs`, and `data_samples` with `name` and `target`."""

    def __call__(self, sample: DataInfo) -> DataInfo:
        if "input" not in sample:
            raise MmwinError(
                f"{sample['target']} has no degraded input. Add mmwin.AddGaussianNoise to the "
                "pipeline, or use mmwin.PairedImageDataset."
            )
        data_sample = BaseDataElement(metainfo=dict(name=sample["name"]))
        if "target" in sample:
            data_sample.target = to_tensor(_normalize_image(sample, "target"))
        return dict(inputs=to_tensor(_normalize_image(sample, "input")), data_samples=data_sample)

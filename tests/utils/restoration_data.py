"""Write random images, and build restoration datasets from them."""

import cv2
import numpy as np

from mmwin.data.datasets.restoration import CleanImageDataset, PairedImageDataset
from mmwin.data.transforms.restoration import (
    AddGaussianNoise,
    LoadImagePair,
    PackImagePair,
)


def build_paired_dataset(data_root, *transforms, channels=3):
    return PairedImageDataset(
        data_root=str(data_root),
        data_prefix=dict(input="in", target="out"),
        pipeline=[LoadImagePair(channels), *transforms, PackImagePair()],
    )


def build_noisy_dataset(data_root, **noise_options):
    return CleanImageDataset(
        data_prefix=dict(target=str(data_root)),
        pipeline=[LoadImagePair(), AddGaussianNoise(**noise_options), PackImagePair()],
    )


def create_image_writer():
    """Return a function that writes and returns RGB or gray pixels, by default seeded noise."""
    rng = np.random.default_rng(0)

    def write_image(path, pixels=None, size=(16, 20), dtype=np.uint8):
        if pixels is None:
            pixels = rng.integers(0, np.iinfo(dtype).max, (*size, 3), dtype)
        path.parent.mkdir(parents=True, exist_ok=True)
        stored = pixels[..., ::-1] if pixels.ndim == 3 else pixels
        path.write_bytes(cv2.imencode(path.suffix.lower(), stored)[1].tobytes())
        return pixels

    return write_image

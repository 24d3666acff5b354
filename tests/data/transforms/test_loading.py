"""Crop training decodes each file once, and damaged JPEGs are named."""

import gc

import cv2
import numpy as np
import pytest
from mmcv.transforms import LoadImageFromFile
from mmengine.dataset import BaseDataset

from mmwin.data.datasets.manifest import CropsDataset
from mmwin.data.transforms.bit_depth_check import CheckedImageLoader
from mmwin.data.transforms.loading import LoadImage, LoadMask
from mmwin.images import ImageError
from tests.utils.dataset_writers import create_image, create_mask, save_image


def create_crops_dataset(directory, loader):
    class TwoImageDataset(BaseDataset):
        def load_data_list(self):
            return [
                dict(
                    img_path=str(save_image(directory / f"{index}.png", create_image(index))),
                    seg_map_path=str(save_image(directory / f"{index}.bmp", create_mask(index))),
                )
                for index in range(2)
            ]

    pipeline = [loader, LoadMask([(value, value) for value in range(4)])]
    return CropsDataset(TwoImageDataset(pipeline=pipeline), times=3)


@pytest.mark.parametrize("loader_class", [LoadImageFromFile, LoadImage])
def test_crops_dataset_decodes_each_file_once(tmp_path, loader_class):
    dataset = create_crops_dataset(tmp_path, loader_class())
    first_samples = [dataset[0], dataset[1]]
    for file in tmp_path.iterdir():
        file.unlink()
    for index in range(2, 6):
        sample = dataset[index]
        np.testing.assert_equal(sample, first_samples[index % 2])
        np.testing.assert_array_equal(sample["img"][..., ::-1], create_image(index % 2))
        sample["img"][:] = sample["gt_seg_map"][:] = 0  # Does not change the cache.
    cache_directory = dataset.dataset.pipeline.transforms[0].directory
    del dataset
    gc.collect()
    assert not cache_directory.exists()


def test_crops_dataset_decodes_again_when_the_disk_is_full(tmp_path, capsys):
    dataset = create_crops_dataset(tmp_path, LoadImage())
    loader = dataset.dataset.pipeline.transforms[0]
    loader.min_free_bytes = 2**62
    for index in range(4):
        np.testing.assert_array_equal(dataset[index]["img"][..., ::-1], create_image(index % 2))
    assert not [*loader.directory.glob("*.npy")] and capsys.readouterr().err.count("TMPDIR") == 1


@pytest.mark.parametrize("loader", [CheckedImageLoader(LoadImageFromFile()), LoadImage()])
def test_image_loader_names_a_damaged_jpeg(tmp_path, capfd, loader):
    pixels = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)
    data, path = cv2.imencode(".jpg", pixels)[1].tobytes(), tmp_path / "a.jpg"
    path.write_bytes(data[:2000] + data[-2:])
    for _ in range(2):
        assert loader(dict(img_path=str(path)))["img"].shape == pixels.shape
    [line] = capfd.readouterr().err.splitlines()
    assert line.startswith(f"{path} is damaged")
    for contents in (b"", data[:100]):
        path.write_bytes(contents)
        with pytest.raises(ImageError, match=r"a\.jpg: it is not a readable image"):
            loader(dict(img_path=str(path)))

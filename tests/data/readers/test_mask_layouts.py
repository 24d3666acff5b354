"""Published layouts of masks and image pairs."""

import numpy as np
import pytest

from mmwin.data.inspection.pairing import FilePairer
from mmwin.data.readers.label_map import read_label_map
from mmwin.data.readers.public_label_maps import remove_redundant_masks
from mmwin.errors import MmwinError
from tests.utils.dataset_writers import create_mask
from tests.utils.inspection import create_summary, write_files

PHOTO = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
MASK = create_mask(0)


def find_pairs(root, *words):
    summary = create_summary(root)
    pairer = FilePairer(summary, *words)
    files_by_split = pairer.group_by_split(remove_redundant_masks(summary.directory.images))
    pairs = [
        tuple(map(summary.directory.get_relative_path, pair))
        for split, files in files_by_split.items()
        if files.targets
        for pair in pairer.pair_split(split, files, "mask")
    ]
    assert not summary.dropped
    return pairs


@pytest.mark.parametrize(
    "files",
    [
        {"a.bmp": PHOTO, "a.png": MASK},
        {"a.png": PHOTO, "a.bmp": MASK},
        {"images/a_image.png": PHOTO, "masks/a_mask.png": MASK, "labels/a_label.png": MASK * 50},
        {"images/a.png": PHOTO, "masks/a.png": MASK, "annotations/a.png": PHOTO},
    ],
)
def test_file_pairer_finds_the_mask(data_root, files):
    assert find_pairs(write_files(data_root, files)) == [tuple(files)[:2]]


def test_remove_redundant_masks_rejects_two_different_masks(data_root):
    files = {"images/a.png": PHOTO, "masks/a.png": MASK, "annotations/a.png": create_mask(1)}
    with pytest.raises(MmwinError, match=r"masks/a.png and .*annotations/a.png are different"):
        find_pairs(write_files(data_root, files))


def test_file_pairer_skips_a_variant_of_the_inputs(data_root):
    write_files(data_root, {f"{name}/0.png": 0 for name in ("blur", "blur_gamma", "sharp")})
    assert find_pairs(data_root, {"blur"}, {"sharp"}) == [("blur/0.png", "sharp/0.png")]


@pytest.mark.parametrize(("test_value", "pair_count"), [(3, 1), (7, 2)])
def test_remove_redundant_masks_skips_cityscapes_placeholders(data_root, test_value, pair_count):
    for split, value in dict(train=7, test=test_value).items():
        mask = np.where(MASK, 1, value).astype(np.uint8)
        write_files(data_root, {f"gtFine/{split}/ulm/ulm_1_gtFine_labelIds.png": mask})
    for split in ("train", "test", "train_extra"):
        write_files(data_root, {f"leftImg8bit/{split}/ulm/ulm_1_leftImg8bit.png": 0})
    assert len(find_pairs(data_root)) == pair_count


def test_read_label_map_numbers_labelme_list_from_minus_one(data_root):
    names = "_background_\ncat\ndog"
    write_files(data_root, {"labels.txt": f"__ignore__\n{names}", "class_names.txt": names})
    label_map = read_label_map(create_summary(data_root).directory)
    assert label_map.class_by_value == {0: "_background_", 1: "cat", 2: "dog"}

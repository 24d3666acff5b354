"""Label mask variants, checked against the pixels and against MMSegmentation's evaluator."""

import numpy as np
import pytest
import torch
from mmengine.registry import DATASETS, METRICS
from PIL import Image

from mmwin.errors import MmwinError
from tests.utils.dataset_writers import (
    CLASSES,
    NAMES,
    UNUSUAL_NAMES,
    create_image,
    create_mask,
    save_image,
    save_rotated_image,
    write_mask_dataset,
)
from tests.utils.reference_readers import assert_masks_correct, load_dataset

CONFIG = "upernet_swin_t_ade20k"
PALETTE = np.array([(0, 0, 0), (0, 0, 128), (0, 128, 0), (128, 0, 0)], np.uint8)
COLOR_TABLE = "name,r,g,b\nground,0,0,0\nred,0,0,128\ngreen,0,128,0\nblue,128,0,0\n"
LABEL_MAP = "# label:color_rgb:parts:actions\nground:0,0,0::\nblue:128,0,0::\n" + (
    "green:0,128,0::\nred:0,0,128::\n"
)


def encode_with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette(PALETTE.tobytes())
    return image


def encode_with_minimal_palette(mask):
    """Keep only the colors in use, as image optimizers do, which renumbers them."""
    used, indices = np.unique(mask, return_inverse=True)
    image = Image.fromarray(indices.reshape(mask.shape).astype(np.uint8))
    image.putpalette(PALETTE[used].tobytes())
    return image


def create_encoder(*values, dtype=np.uint8):
    return lambda mask: np.array(values, dtype)[mask]


encode_as_rgb = create_encoder(*PALETTE)
encode_as_binary = create_encoder(0, 255, 255, 255)
BINARY_NAMES = ("background", *["foreground"] * 3)
CLASS_LIST_FILES = {"classes.txt": "\n".join(CLASSES)}
COLOR_NAMES = ("class_#000000", "class_#000080", "class_#008000", "class_#800000")
VALID_VARIANTS = {
    "class 0 is a class": (np.copy, CLASS_LIST_FILES, CLASSES),
    "unnamed": (np.copy, {}, [f"class_{value}" for value in range(4)]),
    "unnamed from 1": (create_encoder(1, 2, 3, 4), {}, [f"class_{value}" for value in range(1, 5)]),
    "0/255": (encode_as_binary, {}, BINARY_NAMES),
    "0/255 with two names": (encode_as_binary, {"classes.txt": "sky\nbox"}, ["sky", *["box"] * 3]),
    "0/255 with one name": (encode_as_binary, {"classes.txt": "box"}, ["background", *["box"] * 3]),
    "0/255 as RGB": (lambda mask: np.dstack([encode_as_binary(mask)] * 3), {}, BINARY_NAMES),
    "one bit": (lambda mask: mask > 0, {}, BINARY_NAMES),
    "255 is ignored": (create_encoder(0, 1, 2, 255), CLASS_LIST_FILES, [*CLASSES[:3], None]),
    "0 is ignored": (np.copy, {"classes.txt": "ignore\nred\ngreen\nblue"}, [None, *NAMES]),
    "palette": (encode_with_palette, CLASS_LIST_FILES, CLASSES),
    "palette with a table": (encode_with_palette, {"labelmap.txt": LABEL_MAP}, CLASSES),
    "a palette for each file": (encode_with_minimal_palette, {"classes.csv": COLOR_TABLE}, CLASSES),
    "unnamed palettes for each file": (encode_with_minimal_palette, {}, COLOR_NAMES),
    "RGB": (encode_as_rgb, {"class_dict.csv": COLOR_TABLE}, CLASSES),
    "RGB from CVAT": (encode_as_rgb, {"labelmap.txt": LABEL_MAP}, CLASSES),
    "RGB with any table": (encode_as_rgb, {"labelmap.csv": "Our classes\n" + COLOR_TABLE}, CLASSES),
    "RGB from CamVid": (
        encode_as_rgb,
        {"label_colors.txt": "0 0 0\tground\n0 0 128\tred\n0 128 0 green\n128 0 0\t\tVoid\n"},
        [*CLASSES[:3], None],
    ),
    "unnamed RGB": (encode_as_rgb, {}, COLOR_NAMES),
    "16 bits": (
        create_encoder(0, 256, 512, 1000, dtype=np.uint16),
        {"classes.csv": "\ufeffValue;Name\r\n0;ground\r\n256;red\r\n512;green\r\n1000;blue\r\n;"},
        CLASSES,
    ),
    "two values for a class": (
        np.copy,
        {"classes.txt": "ground\nred\nred\nblue"},
        ["ground", "red", "red", "blue"],
    ),
}


def write_dataset(data_root, encode, files):
    write_mask_dataset(data_root, encode, classes=None)
    for name, text in files.items():
        (data_root / name).write_text(text, "utf-8")
    return data_root


@pytest.mark.parametrize(("encode", "files", "names"), VALID_VARIANTS.values(), ids=VALID_VARIANTS)
def test_mask_variants_load_the_ground_truth(configure, data_root, encode, files, names):
    assert_masks_correct(configure(CONFIG, write_dataset(data_root, encode, files)), names)


def test_saved_config_keeps_unusual_class_names(configure, data_root):
    names = ("ground", *UNUSUAL_NAMES)
    write_dataset(data_root, np.copy, {"classes.txt": "\ufeff" + "\r\n".join(names)})
    cfg = configure(CONFIG, data_root, reread=True)
    assert_masks_correct(cfg, names)
    assert cfg.tta_pipeline[1].transforms[2][0]["type"] == "mmwin.LoadMask"


LAYOUTS = {
    "split first": ("{}/images/{}.png", "{}/masks/{}.png"),
    "MMSegmentation": ("img_dir/{}/{}.png", "ann_dir/{}/{}.png"),
    "Roboflow": ("{}/a_jpg.rf.{}.png", "{}/a_jpg.rf.{}_mask.png"),
    "CamVid": ("{}/{}.PNG", "{}_labels/{}_L.png"),
    "prefixes": ("{}/images/image_{}.bmp", "{}/masks_png/mask_{}.png"),
}


@pytest.mark.parametrize(("images", "masks"), LAYOUTS.values(), ids=LAYOUTS)
def test_mask_directory_layouts_are_read(configure, data_root, images, masks):
    for split, offset in (("train", 0), ("valid", 1)):
        for number in range(6):
            save_image(data_root / images.format(split, number), create_image(number + offset))
            save_image(data_root / masks.format(split, number), create_mask(number + offset))
    table = "Pixel Value, Class\n" + "".join(f"{i}, {name}\n" for i, name in enumerate(CLASSES))
    (data_root / "_classes.csv").write_text(table)
    assert_masks_correct(configure(CONFIG, data_root))


def test_splits_come_from_pascal_voc_lists(configure, data_root):
    for number in range(13):
        save_image(data_root / f"JPEGImages/{number}.png", create_image(number))
        save_image(data_root / f"SegmentationObject/{number}.png", create_mask(number + 1))
    for number in range(12):
        save_image(
            data_root / f"SegmentationClass/{number}.png", encode_as_rgb(create_mask(number))
        )
    (data_root / "labelmap.txt").write_text(LABEL_MAP)
    (lists := data_root / "ImageSets/Segmentation").mkdir(parents=True)
    for name, numbers in dict(train=range(6), val=range(6, 12), trainval=range(12)).items():
        (lists / f"{name}.txt").write_text("\n".join(map(str, numbers)))
    assert_masks_correct(configure(CONFIG, data_root))


def test_gray_rgba_and_rotated_images_load(configure, data_root):
    write_mask_dataset(data_root)
    save_image(data_root / "images/val/0.png", Image.fromarray(create_image(0)).convert("RGBA"))
    save_rotated_image(data_root / "images/val/1.png", create_image(1))
    save_image(data_root / "images/train/0.png", Image.fromarray(create_image(0)).convert("L"))
    cfg = configure(CONFIG, data_root)
    assert_masks_correct(cfg, splits=["val"])
    assert load_dataset(cfg, "train")[0]["img"].shape == create_image(0).shape


def test_unpaired_images_and_corrupt_masks_are_skipped(configure, data_root, capsys):
    write_mask_dataset(data_root, count=11)
    (data_root / "masks/train/0.png").unlink()
    (data_root / "masks/train/1.png").write_bytes(b"no image")
    assert_masks_correct(configure(CONFIG, data_root), count=None)
    output = capsys.readouterr().out
    assert "no mask of the same name: images/train/0.png" in output
    assert "not a readable image: masks/train/1.png" in output


def test_constant_mask_is_resized_to_its_image(configure, data_root):
    write_mask_dataset(data_root)
    save_image(data_root / "images/val/0.png", np.zeros_like(create_image(0)))
    save_image(data_root / "masks/val/0.png", np.zeros((108, 192), np.uint8))
    assert_masks_correct(configure(CONFIG, data_root))


@pytest.mark.parametrize(
    ("mask_type", "values"),
    [
        ("labelTrainIds", [0, 13, 11, 255]),
        ("labelIds", [7, 26, 24, 3]),
        ("instanceIds", [7, 26002, 24000, 29001]),
    ],
)
def test_cityscapes_masks_map_to_train_ids(configure, data_root, mask_type, values):
    for split, number in [("train", 0), ("train", 1), ("val", 2), ("val", 3)]:
        name = f"{split}/ulm/ulm_00000{number}_000019"
        save_image(data_root / f"leftImg8bit/{name}_leftImg8bit.png", create_image(number))
        save_image(
            data_root / f"gtFine/{name}_gtFine_{mask_type}.png",
            np.uint16(values)[create_mask(number)],
        )
        save_image(data_root / f"gtFine/{name}_gtFine_color.png", create_image(9))
        (data_root / f"gtFine/{name}_gtFine_polygons.json").write_text("{}")
    cfg = configure(CONFIG, data_root)
    assert_masks_correct(cfg, ["road", "car", "person", None], count=2)
    assert cfg.model.decode_head.num_classes == 19


def test_camvid_sample_has_class_names_and_ignores_value_11(configure, sample_data):
    dataset = load_dataset(configure(CONFIG, sample_data / "camvid"), "val")
    assert len(dataset) == 21 and dataset.metainfo["classes"][::5] == ["sky", "tree", "bicyclist"]
    for sample in dataset:
        stored = np.asarray(Image.open(sample["img_path"].replace("/val/", "/valannot/")))
        np.testing.assert_array_equal(sample["gt_seg_map"], np.where(stored == 11, 255, stored))


@pytest.mark.parametrize(
    ("directory", "dataset", "names"),
    [
        ("cityscapes", "CityscapesDataset", {"wall", "truck", "train"}),
        ("voc", "PascalVOCDataset", {"bicycle"}),
    ],
)
def test_exported_samples_map_to_checkpoint_classes(
    configure, sample_data, directory, dataset, names
):
    classes = getattr(pytest.importorskip("mmseg.datasets"), dataset).METAINFO["classes"]
    cfg = configure(CONFIG, sample_data / "exports" / directory, trained=dict(classes=classes))
    masks = [torch.tensor(sample["gt_seg_map"]) for sample in load_dataset(cfg, "test")]
    assert {classes[index] for mask in masks for index in mask[mask != 255]} == names
    metric = METRICS.build(cfg.test_evaluator)
    metric.dataset_meta = dict(classes=classes)
    metric.process(
        {}, [dict(pred_sem_seg=dict(data=mask), gt_sem_seg=dict(data=mask)) for mask in masks]
    )
    assert metric.evaluate(len(masks))["mIoU"] == 100


def test_unnamed_masks_use_the_checkpoint_label_map(configure, data_root):
    encode, files, names = VALID_VARIANTS["0 is ignored"]
    trained = configure(
        CONFIG, write_dataset(data_root, encode, files)
    ).train_dataloader.dataset.metainfo.to_dict()
    (data_root / "classes.txt").unlink()
    assert_masks_correct(configure(CONFIG, data_root, trained=trained), names, ["test"])


def test_named_masks_are_matched_to_checkpoint_classes(configure, data_root):
    write_mask_dataset(data_root)
    assert_masks_correct(
        configure(CONFIG, data_root, trained=dict(classes=CLASSES[::-1])), splits=["test"]
    )
    with pytest.raises(MmwinError, match=r"classes.txt has classes that the model lacks: blue"):
        configure(CONFIG, data_root, trained=dict(classes=CLASSES[:3]))


INVALID_VARIANTS = {
    r"\d.png holds the value 7, which is no class in .*classes.txt \(0: ground.*classes.csv": (
        create_encoder(0, 1, 2, 7),
        CLASS_LIST_FILES,
    ),
    r"holds the value 3, which is no class": (np.copy, {"classes.txt": "red\ngreen\nblue"}),
    r"holds the value 128. The masks hold 0, 128, 255": (create_encoder(0, 128, 128, 255), {}),
    r"holds the value #\w+, which is no class.*name,r,g,b": (encode_as_rgb, CLASS_LIST_FILES),
    "every mask holds only ground": (np.zeros_like, CLASS_LIST_FILES),
    r"is 64x48, but .*masks.* says 32x24": (lambda mask: mask[::2, ::2], CLASS_LIST_FILES),
    "gives the value 1 no name": (np.copy, {"classes.txt": "a\n\nb\nc"}),
    "classes.csv: the line '0,one,two' should be value,name": (
        np.copy,
        {"classes.csv": "value,name\n0,one, two"},
    ),
    "list different classes": (np.copy, CLASS_LIST_FILES | {"labels.txt": "a\nb\nc\nd"}),
}


@pytest.mark.parametrize(
    ("message", "data"), INVALID_VARIANTS.items(), ids=range(len(INVALID_VARIANTS))
)
def test_configure_rejects_invalid_masks(configure, data_root, message, data):
    with pytest.raises(MmwinError, match=message):
        configure(CONFIG, write_dataset(data_root, *data))


def test_configure_rejects_jpeg_masks(configure, data_root):
    for file in [*write_mask_dataset(data_root).glob("masks/*/*.png")]:
        Image.open(file).save(file, "JPEG")
    with pytest.raises(MmwinError, match=r"0.png is a JPEG.*PNG"):
        configure(CONFIG, data_root)


def test_ade20k_sample_matches_mmseg_dataset(configure, sample_data):
    directory = sample_data / "ade/ADEChallengeData2016"
    actual = load_dataset(configure(CONFIG, directory), "val")
    expected = DATASETS.build(
        dict(
            type="ADE20KDataset",
            data_root=str(directory),
            data_prefix=dict(img_path="images/validation", seg_map_path="annotations/validation"),
            pipeline=[dict(type="LoadAnnotations")],
        )
    )
    assert actual.metainfo["classes"] == list(expected.metainfo["classes"])
    for actual_sample, expected_sample in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_sample["gt_seg_map"], expected_sample["gt_seg_map"])

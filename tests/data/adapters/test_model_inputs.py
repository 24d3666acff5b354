"""The channels, value range and size of the model's input."""

import numpy as np
import pytest
import tifffile
import torch
from mmengine.registry import DATASETS, MODELS
from PIL import Image

from mmwin.config import load_config
from mmwin.config.utils import get_dataset_config
from mmwin.data import fit_config
from mmwin.errors import MmwinError
from mmwin.images import PixelFormat
from tests.utils.dataset_writers import (
    save_image,
    write_class_dataset,
    write_coco_dataset,
    write_json,
    write_mask_dataset,
)
from tests.utils.reference_readers import load_dataset

BOX_CONFIG, SEGMENTATION_CONFIG, CLASSIFICATION_CONFIG = (
    "faster_rcnn_swin_t_coco",
    "upernet_swin_t_ade20k",
    "cls_swin_t_in1k",
)
DATASET_WRITERS = {
    BOX_CONFIG: write_coco_dataset,
    SEGMENTATION_CONFIG: write_mask_dataset,
    CLASSIFICATION_CONFIG: write_class_dataset,
}


def build_dataset(cfg, split):
    dataset = cfg[f"{split}_dataloader"].dataset
    return DATASETS.build(dataset)


def get_input_shape(cfg, split):
    return tuple(build_dataset(cfg, split)[0]["inputs"].shape)


def rewrite_as_tiff(data_root, convert_pixels):
    """Store every image as a TIFF under the same name, after applying `convert_pixels`."""
    for file in data_root.rglob("*.png"):
        if "masks" not in file.parts:
            pixels = convert_pixels(np.asarray(Image.open(file)))
            tifffile.imwrite(file, pixels, photometric="minisblack", planarconfig="contig")
    return data_root


@pytest.mark.parametrize(
    "convert_pixels",
    [lambda rgb: np.uint16(rgb) * 16, lambda rgb: np.float32(rgb) / 900 - 5],
    ids=["12 bits", "float"],
)
def test_pixel_format_preserves_contrast_and_hue(configure, data_root, convert_pixels):
    originals = [
        sample["img"]
        for sample in load_dataset(
            configure(SEGMENTATION_CONFIG, write_mask_dataset(data_root)), "val"
        )
    ]
    cfg = configure(SEGMENTATION_CONFIG, rewrite_as_tiff(data_root, convert_pixels), reread=True)
    for sample, pixels in zip(load_dataset(cfg, "val"), originals, strict=True):
        np.testing.assert_allclose(sample["img"], pixels * (255 / 220), atol=0.6)


def test_pixel_format_range_ignores_outliers_and_no_data(configure, data_root):
    for file in write_class_dataset(data_root).rglob("*.png"):
        pixels = np.linspace(100, 900, 200 * 200, dtype=np.float32).reshape(200, 200)
        pixels[0, :3], pixels[100, :50] = (1e6, np.nan, len(str(file))), -9999
        tifffile.imwrite(file, pixels)
    loader = PixelFormat.from_transform_config(
        get_dataset_config(configure(CLASSIFICATION_CONFIG, data_root).test_dataloader)["pipeline"][
            0
        ]
    )
    np.testing.assert_allclose([loader.low, loader.high], [[100], [900]], atol=1)


def test_pixel_format_reuses_training_range_for_testing(configure, data_root, tmp_path):
    cfg = configure(
        CLASSIFICATION_CONFIG,
        rewrite_as_tiff(write_class_dataset(data_root), lambda rgb: np.uint16(rgb) * 16),
    )
    darker = rewrite_as_tiff(
        write_class_dataset(tmp_path / "darker"), lambda rgb: np.uint16(rgb) * 4
    )
    fit_config(cfg, darker, training=False)
    assert load_dataset(cfg, "test")[0]["img"][0, 0].max() == round(255 / 4)
    with pytest.raises(MmwinError, match="uint16 values on another scale than the model's uint8"):
        configure(CLASSIFICATION_CONFIG, darker, trained=dict(classes=["red", "green", "blue"]))


@pytest.mark.parametrize("config", DATASET_WRITERS)
@pytest.mark.parametrize("channels", [1, 5])
def test_pixel_format_supports_other_channel_counts(configure, data_root, config, channels):
    DATASET_WRITERS[config](data_root)
    if channels == 5:
        rewrite_as_tiff(data_root, lambda rgb: np.dstack([rgb, np.uint16(rgb[..., :2]) * 200]))
    cfg = configure(config, data_root, {"model.backbone.in_channels": 1} if channels == 1 else {})
    assert cfg.model.backbone.in_channels == channels
    settings = cfg.model.get("data_preprocessor") or dict(
        cfg.data_preprocessor, type="ClsDataPreprocessor"
    )
    for split in ("train", "val"):
        sample = build_dataset(cfg, split)[0]
        batch = dict(inputs=[sample["inputs"]], data_samples=[sample["data_samples"]])
        inputs = MODELS.build(settings)(batch, split == "train")["inputs"]
        assert inputs.shape[1] == channels and inputs.abs().max() < 3
    if channels == 5:  # In the stored order, each scaled independently.
        assert torch.equal(sample["inputs"][:2], sample["inputs"][3:])


@pytest.mark.parametrize(
    ("config", "size", "expected"),
    [
        (BOX_CONFIG, None, (59, 78)),  # The small objects, 19.6 pixels across, grow to 24.
        (SEGMENTATION_CONFIG, None, (48, 64)),
        (CLASSIFICATION_CONFIG, None, (128, 128)),
        (BOX_CONFIG, 256, (192, 256)),
        (SEGMENTATION_CONFIG, 256, (192, 256)),
        (CLASSIFICATION_CONFIG, 96, (96, 96)),
    ],
)
def test_input_size_follows_data_or_image_size(
    configure, data_root, capsys, config, size, expected
):
    cfg = configure(config, DATASET_WRITERS[config](data_root), image_size=size)
    assert get_input_shape(cfg, "val")[1:] == expected
    assert f"Model input: {expected[1]} x {expected[0]}" in capsys.readouterr().out
    assert expected[1] / 4 < max(get_input_shape(cfg, "train")) <= expected[1]
    reconfigured = cfg.copy()
    fit_config(reconfigured, data_root, image_size=size)
    assert reconfigured.train_dataloader == cfg.train_dataloader


def test_image_size_applies_without_data(configure):
    cfg = configure(BOX_CONFIG, None, trained={}, image_size=512)
    assert get_dataset_config(cfg.test_dataloader)["pipeline"][1]["scale"] == (512, 384)
    with pytest.raises(MmwinError, match=r"(?=.*image.size)(?=.*\b8\b)(?=.*\b32\b)"):
        configure(BOX_CONFIG, None, image_size=8)


def test_image_size_adds_missing_resize(configure, data_root):
    loading = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations")]
    options = {
        f"{name}_dataloader.dataset.pipeline": [*loading, dict(type="PackSegInputs")]
        for name in ("train", "val", "test")
    }
    cfg = configure(SEGMENTATION_CONFIG, write_mask_dataset(data_root), options, image_size=128)
    for split, labels in dict(train=(96, 128), val=(48, 64)).items():
        sample = build_dataset(cfg, split)[0]
        assert sample["inputs"].shape == (3, 96, 128)
        assert sample["data_samples"].gt_sem_seg.shape == labels


def test_input_size_is_restored_from_checkpoint(configure, data_root, tmp_path):
    trained, cfg = (
        configure(SEGMENTATION_CONFIG, write_mask_dataset(data_root), image_size=128),
        load_config(SEGMENTATION_CONFIG),
    )
    dataset_meta = dict(trained.train_dataloader.dataset.metainfo, fingerprints=[])
    cfg.load_from, cfg.work_dir = str(tmp_path / "trained.pth"), str(tmp_path / "test")
    meta = dict(cfg=trained.pretty_text, dataset_meta=dataset_meta)
    torch.save(dict(state_dict={"weight": torch.zeros(1)}, meta=meta), cfg.load_from)
    fit_config(cfg, data_root, training=False)
    assert get_input_shape(cfg, "test") == (3, 96, 128)


def test_input_size_override_is_kept(configure, data_root):
    options = {
        f"{name}_dataloader.dataset.pipeline.1.scale": (400, 300) for name in ("val", "test")
    }
    assert get_input_shape(
        configure(BOX_CONFIG, write_coco_dataset(data_root), options), "val"
    ) == (3, 300, 400)


@pytest.mark.parametrize(("width", "is_tiled"), [(2, True), (100, False)])
def test_input_size_uses_tiles_for_thin_structures(configure, data_root, width, is_tiled):
    roads = np.repeat((np.arange(1500) % 300 < width)[:, None], 1500, 1).astype(np.uint8)
    for split in ("train", "val"):
        save_image(data_root / f"images/{split}/0.png", roads * 200)
        save_image(data_root / f"masks/{split}/0.png", roads)
    cfg = configure(SEGMENTATION_CONFIG, data_root, reread=True)
    assert cfg.model.test_cfg.get("tile_size") == (512 if is_tiled else None)
    assert get_input_shape(cfg, "val") == ((3, 1500, 1500) if is_tiled else (3, 512, 512))
    if is_tiled:
        train = build_dataset(cfg, "train")
        rows = train[0]["data_samples"].gt_sem_seg.data[0, :, 0]
        assert len(train) == 9 and len(rows) == 512 and 2 <= rows.sum() <= 4


@pytest.mark.parametrize(("side", "is_tiled"), [(14, True), (200, False)])
def test_input_size_uses_tiles_for_small_objects(configure, data_root, side, is_tiled):
    for split in ("train", "val"):
        save_image(data_root / split / "0.png", np.zeros((1600, 2400), np.uint8))
        positions = [(x, y) for x in range(0, 2400, 150) for y in range(0, 1600, 150)]
        objects = [dict(image_id=0, category_id=1, bbox=[x, y, side, side]) for x, y in positions]
        images, categories = [dict(id=0, file_name="0.png")], [dict(id=1, name="dot")]
        write_json(
            data_root / split / "a.json",
            dict(images=images, annotations=objects, categories=categories),
        )
    cfg = configure(BOX_CONFIG, data_root, reread=True)
    assert cfg.model.test_cfg.get("tile_size") == (800 if is_tiled else None)
    assert get_input_shape(cfg, "val") == ((3, 1600, 2400) if is_tiled else (3, 800, 1200))
    assert cfg.val_evaluator.max_detections == 300  # For 176 objects, 36 per tile.
    assert cfg.model.test_cfg.rcnn.max_per_img == (100 if is_tiled else 300)
    if is_tiled:
        sample = build_dataset(cfg, "train")[0]
        assert sample["inputs"].shape == (3, 800, 800)
        assert sample["data_samples"].gt_instances.bboxes.widths.max() == side


def test_input_size_drops_too_thin_image(configure, data_root, capsys):
    def add_thin_image(contents, directory):
        save_image(directory / "thin.png", np.zeros((1, 3000), np.uint8))
        contents["images"].append(dict(id=99, file_name="thin.png"))

    assert (
        len(
            load_dataset(
                configure(BOX_CONFIG, write_coco_dataset(data_root, add_thin_image)), "val"
            )
        )
        == 6
    )
    assert "too thin" in capsys.readouterr().out


def test_pixel_format_keeps_custom_loader(configure, data_root):
    rewrite_as_tiff(
        write_mask_dataset(data_root), lambda rgb: np.dstack([rgb, np.uint16(rgb[..., :1]) * 100])
    )
    loader = dict(type="LoadImageFromFile", imdecode_backend="tifffile", color_type="unchanged")
    pipeline = [loader, dict(type="LoadAnnotations")]
    options = {f"{name}_dataloader.dataset.pipeline": pipeline for name in ("train", "val", "test")}
    with pytest.raises(MmwinError, match=r"4 channels, but the backbone has in_channels=3"):
        configure(SEGMENTATION_CONFIG, data_root, options)
    cfg = configure(SEGMENTATION_CONFIG, data_root, options | {"model.backbone.in_channels": 4})
    assert load_dataset(cfg, "val")[0]["img"].max() == 22_000

"""Validation and test splits exclude the training images, or report the overlap."""

import shutil
from pathlib import Path

import pytest

from mmwin.data.inspection.holdout import get_trained_fingerprints
from tests.utils.dataset_writers import create_image, save_image, write_two_class_images
from tests.utils.reference_readers import load_dataset, load_dataset_meta, load_image_bytes

CONFIG = "cls_swin_t_in1k"


def test_splits_do_not_depend_on_file_paths(configure, data_root, tmp_path):
    cfg = configure(CONFIG, write_two_class_images(data_root, range(40)))
    val, trained = load_image_bytes(cfg, "val"), load_dataset_meta(cfg)
    assert 4 <= len(val) <= 14 and not val & load_image_bytes(cfg, "train")
    moved = write_two_class_images(tmp_path / "moved/train", range(40), "june/new_{}.png").parent
    assert load_image_bytes(configure(CONFIG, moved, trained=trained), "test") == val
    assert load_image_bytes(configure(CONFIG, moved), "val") == val


def test_splits_test_new_images_with_reused_names(configure, data_root):
    trained = load_dataset_meta(configure(CONFIG, write_two_class_images(data_root, range(20))))
    for index in range(20):
        save_image(data_root / "ab"[index % 2] / f"{index}.png", create_image(100 + index))
    cfg = configure(CONFIG, data_root, trained=trained)
    assert len(load_dataset(cfg, "test")) == 20 and not cfg.score_notes


def test_splits_keep_duplicates_together(configure, data_root):
    for index in range(60):
        source_index = index // 3
        save_image(
            data_root / "ab"[source_index % 2] / f"{source_index}_jpg.rf.{index:032x}.png",
            create_image(index),
        )
        save_image(
            data_root / "ab"[source_index % 2] / f"{source_index}_copy{index}.png",
            create_image(index),
        )
    cfg = configure(CONFIG, data_root)
    train, val = (
        {Path(sample["img_path"]).name.split("_")[0] for sample in load_dataset(cfg, split)}
        for split in ("train", "val")
    )
    assert not train & val and len(train) > len(val) > 1


def test_score_notes_count_overlapping_images(configure, data_root):
    write_two_class_images(data_root / "train", range(10), "{}.rf.a.png")
    write_two_class_images(data_root / "val", range(7, 12))
    save_image(data_root / "val/a/0.rf.b.png", create_image(50))
    cfg = configure(CONFIG, data_root)
    for split, result_cfg in [
        ("val", cfg),
        ("val", configure(CONFIG, data_root, trained=load_dataset_meta(cfg))),
    ]:
        duplicate_note, augmented_note = result_cfg.score_notes
        assert duplicate_note.startswith(f"3 of the 6 {split} images are training images")
        assert (
            augmented_note.startswith(f"1 of the 6 {split} images")
            and "0.rf.b.png" in augmented_note
        )


def test_fingerprint_ignores_jpeg_tags(configure, data_root):
    write_two_class_images(data_root / "train", range(6), "{}.jpg")
    write_two_class_images(data_root / "val", range(6, 10), "{}.jpg")
    save_image(data_root / "val/a/tagged.jpg", create_image(0), comment=b"edited")
    assert configure(CONFIG, data_root).score_notes[0].startswith("1 of the 5 val images")


@pytest.mark.parametrize("val_is_test", [False, True])
def test_val_split_excludes_test_images(configure, data_root, val_is_test):
    write_two_class_images(data_root / "train", range(20))
    write_two_class_images(data_root / "test", range(20, 26))
    if val_is_test:
        shutil.copytree(data_root / "test", data_root / "val")
    cfg = configure(CONFIG, data_root)
    train, val, test = (load_image_bytes(cfg, split) for split in ("train", "val", "test"))
    assert len(test) == 6 and len(val) > 1 and len(train) + len(val) == len(train | val | test) - 6


def test_score_notes_count_dropped_test_images(configure, data_root):
    (write_two_class_images(data_root / "test", range(8)) / "a/0.png").write_bytes(b"")
    cfg = configure(CONFIG, data_root, trained=dict(classes=["a", "b"]))
    assert cfg.score_notes == ["The test scores leave out what was dropped (images: 1)."]


def test_resumed_val_split_excludes_trained_images(configure, data_root):
    write_two_class_images(data_root / "train", range(30))
    write_two_class_images(data_root / "val", range(30, 34))
    first = configure(CONFIG, data_root)
    trained_images, trained = load_image_bytes(first, "train"), load_dataset_meta(first)
    shutil.rmtree(data_root / "val")
    (data_root / "train/a/0.png").unlink()
    write_two_class_images(data_root / "train", range(40, 70))
    cfg = configure(CONFIG, data_root, resumed=trained)
    assert load_image_bytes(cfg, "val") and not load_image_bytes(cfg, "val") & trained_images
    assert get_trained_fingerprints(load_dataset_meta(cfg)) > get_trained_fingerprints(trained)


def test_version_0_1_checkpoint_keeps_holdout_and_input_size(configure, data_root):
    write_two_class_images(data_root, range(20), "{}.bmp")
    trained = dict(classes=["a", "b"], training_digests=["344a0edd"])  # As written by 0.1.0.
    resumed = configure(CONFIG, data_root, resumed=trained)
    for dataset in (
        load_dataset(resumed, "val"),
        load_dataset(configure(CONFIG, data_root, trained=trained), "test"),
    ):
        assert sorted(int(Path(sample["img_path"]).stem) for sample in dataset) == [9, 12, 13, 18]
    assert resumed.val_dataloader.dataset.pipeline[2].crop_size == 224

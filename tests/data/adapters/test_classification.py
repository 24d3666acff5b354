import csv
import os
import shutil

import mmengine
import numpy as np
import pytest

from mmwin.errors import MmwinError
from tests.utils.dataset_writers import (
    COLORS,
    NAMES,
    UNUSUAL_NAMES,
    create_image,
    save_image,
    write_class_dataset,
)
from tests.utils.reference_readers import assert_classes_correct, load_dataset

CONFIG = "cls_swin_t_in1k"


def test_class_indices_ignore_a_class_missing_from_validation(configure, data_root):
    shutil.rmtree(write_class_dataset(data_root, UNUSUAL_NAMES) / "val" / UNUSUAL_NAMES[0])
    assert_classes_correct(configure(CONFIG, data_root, reread=True), UNUSUAL_NAMES)


def test_class_may_be_named_train_without_splits(configure, data_root):
    names = ("train", "car", "test tube")
    cfg = configure(CONFIG, write_class_dataset(data_root, names, splits=[""], count=10))
    assert_classes_correct(cfg, names)
    for split in ("train", "val"):
        data_list = mmengine.load(cfg[f"{split}_dataloader"].dataset.ann_file)["data_list"]
        assert {sample["gt_label"] for sample in data_list} == {0, 1, 2}


def test_train_split_is_detected_beside_other_directories(configure, data_root):
    write_class_dataset(data_root, splits=["train"], count=10)
    save_image(data_root / "plots/loss.png", create_image(0))
    assert_classes_correct(configure(CONFIG, data_root))


def test_configure_ignores_hidden_files_and_work_directory(configure, data_root, capsys):
    write_class_dataset(data_root / "unpacked")
    for name in ["test/1.png", "train/.ipynb_checkpoints/1.png", "train/red/._1.png"]:
        save_image(data_root / "unpacked" / name, create_image(0))
    cfg = configure(CONFIG, data_root, {"work_dir": str(data_root / "run")})
    assert_classes_correct(cfg)
    assert "The test split has no labels" in capsys.readouterr().out
    second_cfg = configure(CONFIG, data_root, {"work_dir": str(data_root / "run")})
    assert second_cfg.train_dataloader == cfg.train_dataloader


def test_class_indices_follow_the_checkpoint(configure, data_root):
    write_class_dataset(data_root)
    assert_classes_correct(
        configure(CONFIG, data_root, trained=dict(classes=NAMES[::-1])), splits=["test"]
    )
    with pytest.raises(MmwinError, match="lacks the classes blue"):
        configure(CONFIG, data_root, trained=dict(classes=NAMES[:2]))


def test_imagenet_classes_are_sorted_by_wordnet_id(configure, data_root):
    wordnet_ids = ("n01440764", "n01443537", "n01484850")
    cfg = configure(
        CONFIG,
        write_class_dataset(data_root, wordnet_ids),
        trained=dict(classes=["tench", "goldfish", "shark"]),
    )
    assert_classes_correct(cfg, wordnet_ids, ["test"])


DIRECTORY_TEMPLATES = [
    "{split}/{name}",
    "{name}/{split}",
    "x_{split}/x_{split}/{name}",
    "{split}/images/{name}",
]


@pytest.mark.parametrize("directory_template", DIRECTORY_TEMPLATES)
def test_split_directory_is_not_a_class(configure, data_root, tmp_path, directory_template):
    for source in write_class_dataset(tmp_path / "source").glob("*/*"):
        shutil.copytree(
            source,
            data_root / directory_template.format(split=source.parent.name, name=source.name),
        )
    cfg = configure(CONFIG, data_root)
    assert_classes_correct(cfg)
    assert len(load_dataset(cfg, "val")) == 6


@pytest.mark.parametrize(
    "directories", [("train", "val"), ("images/train", "images/test", "masks/train")]
)
def test_configure_rejects_splits_without_classes(configure, data_root, directories):
    for index, directory in enumerate(directories * 6):
        save_image(data_root / directory / f"{index}.png", create_image(index))
    with pytest.raises(MmwinError, match=r"holds .*train/\*.png \(6\).*for each class"):
        configure(CONFIG, data_root)


TABLES = {
    "standard": ("image,label", "{file},{name}"),
    "no header": (None, "{file},{name}"),
    "Kaggle": ("id,breed", "{stem},{name}"),
    "spreadsheet": ("\ufeffOur photos;;\r\n\r\nWidth;Class;File", '64;"{name}";C:\\x\\{file};'),
    "Roboflow": ("filename, red, green, blue", "{file}, {marks}"),
}


@pytest.mark.parametrize(("header", "row"), TABLES.values(), ids=TABLES)
def test_class_table_formats_are_read(configure, data_root, header, row):
    for split in ("train", "val"):
        lines = [header] * bool(header)
        for index in range(6):
            stem, one_hot = f"{split[0]}{index}", ", ".join("01"[index % 3 == k] for k in range(3))
            save_image(
                data_root / f"photos/{stem}.png", np.tile(COLORS[index % 3], (40, 40 + index, 1))
            )
            lines.append(
                row.format(file=f"{stem}.png", stem=stem, name=NAMES[index % 3], marks=one_hot)
            )
        (data_root / f"{split}.csv").write_text("\n".join(lines), "utf-8")
    cfg = configure(CONFIG, data_root)
    assert_classes_correct(cfg)
    assert len(load_dataset(cfg, "train")) == len(load_dataset(cfg, "val")) == 6


def test_class_table_rejects_an_image_with_two_classes(configure, data_root):
    save_image(data_root / "a.png", create_image(0))
    (data_root / "labels.csv").write_text("image,label\na.png,cat\na.png,dog")
    with pytest.raises(MmwinError, match=r"labels.csv gives a.png the classes 'cat', 'dog'"):
        configure(CONFIG, data_root)


def test_report_escapes_unusual_names_and_lists_invalid_files(
    configure, data_root, tmp_path, capsys
):
    names = ("two\nlines", "$5_$10", "=SUM(A1)")
    write_class_dataset(data_root, names, splits=[""], count=6)
    (data_root / "=SUM(A1)/empty.png").touch()
    (data_root / "=SUM(A1)/self.png").symlink_to("self.png")
    os.mkfifo(data_root / "=SUM(A1)/pipe.png")
    save_image(data_root / "=SUM(A1)/thin.png", np.zeros((1, 3000), np.uint8))
    assert_classes_correct(configure(CONFIG, data_root, reread=True), names)
    assert "two\\nlines" in capsys.readouterr().out
    with open(tmp_path / "work/mmwin_data/dropped.csv", encoding="utf-8-sig") as file:
        dropped = {row["name"] for row in csv.DictReader(file)}
    assert dropped == {f"'=SUM(A1)/{name}.png" for name in ("empty", "self", "pipe", "thin")}


def test_configure_rejects_fewer_than_two_classes(configure, data_root):
    save_image(data_root / "1.png", create_image(0))
    with pytest.raises(
        MmwinError, match=r"holds \*.png \(1\).*a directory of images for each class"
    ):
        configure(CONFIG, data_root)
    with pytest.raises(MmwinError, match="at least two classes"):
        configure(CONFIG, write_class_dataset(data_root, NAMES[:1]))

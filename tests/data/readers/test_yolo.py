"""The rules of Ultralytics, Darknet and Label Studio."""

import json

import pytest

from mmwin.errors import MmwinError
from tests.utils.inspection import get_objects, get_split_stems, inspect_instances, write_files

BOX_ROW, BOX = "0 .5 .5 .5 .5", [16, 12, 32, 24]


def write_dataset(root, rows=BOX_ROW, splits=("train", "val"), prefix=""):
    """Write the images 0 and 1 into the first split's directory, and 2 and 3 into the second's."""
    for index in range(4):
        path = f"{splits[index // 2]}/{index}"
        write_files(root, {f"{prefix}images/{path}.png": index, f"{prefix}labels/{path}.txt": rows})
    return root


@pytest.mark.parametrize("path", ["set", "../datasets/set", "C:\\Users\\me\\SET", "./set/"])
def test_yolo_reader_resolves_lists_against_path(data_root, path):
    files = {
        "data.yaml": f"path: {path}\ntrain: a.txt\nval: b.txt\ntest:\nnames: [cat]",
        "set/a.txt": "./images/x/0.png\n./images/y/2.png\n./images/y/3.png",
        "set/b.txt": "/content/set/images/x/1.png",
    }
    summary = inspect_instances(write_files(write_dataset(data_root, BOX_ROW, "xy", "set/"), files))
    assert get_split_stems(summary, "train") == ["0", "2", "3"]
    assert get_split_stems(summary, "val") == ["1"]


def test_yolo_reader_rejects_a_missing_split_entry(data_root):
    files = {"data.yaml": "train: images/x\nval: images/z\nnames: [cat]"}
    with pytest.raises(MmwinError, match=r"val entry 'images/z'.*y/2.png is in no split.*`path`"):
        inspect_instances(write_files(write_dataset(data_root, splits="xy"), files))


def test_yolo_reader_prefers_lists_to_directory_names(data_root):
    files = {"train.txt": "data/images/train/0.png\ndata/images/train/1.png", "valid.txt": "3.png"}
    summary = inspect_instances(write_files(write_dataset(data_root, splits=["train"] * 2), files))
    assert get_split_stems(summary, "val") == ["3"] and "3" not in get_split_stems(summary, "train")


def test_yolo_reader_includes_listed_backgrounds(data_root):
    settings = "train: [images/train, images/empty, one.png]\nval: images/val\nnc: 1"
    files = {"data.yaml": settings, "images/empty/a/8.png": 8, "one.png": 9, "runs/plot.png": 10}
    summary = inspect_instances(write_files(write_dataset(data_root), files))
    assert get_split_stems(summary, "train") == ["0", "1", "8", "one"]
    assert get_objects(summary)["one.png"] == []


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (f"{BOX_ROW}\n0 0.50 0.5 0.5 0.5", ""),
        (f"{BOX_ROW} 0.93", ""),
        (f"{BOX_ROW} .4 .4 2 0 0 0", ""),
        (f"{BOX_ROW} .4 .4 .6 .6", "kpt_shape: [2, 2]"),
        ("0 .25 .25 .75 .25 .75 .75 .25 .75 0.93", ""),
        ("0\u00a0.5\t.5  .5 .5\r\n\r\n", ""),
    ],
)
def test_yolo_reader_reads_one_box(data_root, rows, settings):
    write_files(write_dataset(data_root, rows), {"data.yaml": f"names: [cat]\n{settings}"})
    assert get_objects(inspect_instances(data_root))["images/val/2.png"] == [("cat", BOX)]


def test_yolo_reader_rejects_rows_that_may_have_keypoints(data_root):
    write_dataset(data_root, f"{BOX_ROW} .25 .25 .75 .75 .25 .75")
    with pytest.raises(MmwinError, match=r"task: segment.*kpt_shape"):
        inspect_instances(data_root)
    summary = inspect_instances(write_files(data_root, {"data.yaml": "names: [a]\ntask: segment"}))
    assert get_objects(summary)["images/val/2.png"] == [("a", BOX)]


def test_yolo_reader_takes_indices_from_label_studio_notes(data_root):
    notes = json.dumps(dict(categories=[dict(id=5, name="boots"), dict(id=0, name="helmet")]))
    write_files(write_dataset(data_root), {"classes.txt": "boots\nhelmet\n", "notes.json": notes})
    assert get_objects(inspect_instances(data_root))["images/val/2.png"] == [("helmet", BOX)]


def test_yolo_reader_uses_each_split_class_list(data_root):
    files = {"labels/train/classes.txt": "a\u00a0b\nc", "labels/val/classes.txt": "c\na b"}
    objects = get_objects(inspect_instances(write_files(write_dataset(data_root), files)))
    assert [objects["images/train/0.png"], objects["images/val/2.png"]] == [
        [("a b", BOX)],
        [("c", BOX)],
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data.yaml": "names: [a, b]", "classes.txt": "b\na"}, r"data.yaml and .*classes.txt"),
        ({"data.yaml": "names: [a, b]\nnc: 3"}, "nc: 3, but .* names 2"),
    ],
)
def test_yolo_reader_rejects_conflicting_classes(data_root, files, message):
    with pytest.raises(MmwinError, match=message):
        inspect_instances(write_files(write_dataset(data_root), files))


@pytest.mark.parametrize(("image", "label"), [("A.PNG", "a.txt"), ("a.png.png", "a.png.txt")])
def test_yolo_reader_pairs_other_spellings_of_a_name(data_root, image, label):
    write_files(
        write_dataset(data_root), {f"images/val/{image}": 9, f"labels/val/{label}": BOX_ROW}
    )
    assert get_objects(inspect_instances(data_root))[f"images/val/{image}"] == [("class_0", BOX)]


def test_yolo_reader_matches_ultralytics(data_root, tmp_path, monkeypatch):
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    reference = pytest.importorskip("ultralytics.data.utils")
    write_dataset(data_root, f"{BOX_ROW}\n1 .25 .5 .125 .25\n{BOX_ROW}")
    image = str(data_root / "images/val/2.png")
    [label] = reference.img2label_paths([image])
    rows = reference.verify_image_label((image, label, "", False, 2, 0, 0, False))[1].tolist()
    assert get_objects(inspect_instances(data_root))["images/val/2.png"] == [
        (
            f"class_{index:.0f}",
            [64 * (x - width / 2), 48 * (y - height / 2), 64 * width, 48 * height],
        )
        for index, x, y, width, height in rows
    ]

"""Seeded random annotations are read back equal, and corrupted files give only clean errors."""

import base64
import json
import random
import re
from contextlib import suppress
from itertools import groupby

import cv2
import numpy as np
import pytest
from PIL import Image

from mmwin.data.inspection.instances import find_reader, read_instances
from mmwin.data.inspection.polygon_labels import read_polygon_labels
from mmwin.data.readers.annotations import decode_mask_patch
from mmwin.data.readers.class_table import read_class_tables
from mmwin.data.readers.label_map import read_label_map
from mmwin.data.readers.masks import inspect_mask, read_mask_values
from mmwin.errors import MmwinError
from tests.utils.dataset_writers import HEIGHT, NAMES, WIDTH, save_image
from tests.utils.inspection import create_summary, inspect_instances, write_files

coco_masks = pytest.importorskip("pycocotools.mask")


def get_extent(points):
    return [*points.min(0).tolist(), *np.ptp(points, axis=0).tolist()]


def format_coco(kind, objects):
    def format_geometry(shape):
        if kind != "mask":
            return dict(bbox=get_extent(shape), segmentation=[shape.ravel().tolist()])
        rle = coco_masks.encode(np.asfortranarray(shape, np.uint8))
        return dict(segmentation=rle | dict(counts=rle["counts"].decode()))

    annotations = [
        dict(image_id=0, category_id=index, **format_geometry(shape)) for index, shape in objects
    ]
    categories = [dict(id=index, name=name) for index, name in enumerate(NAMES)]
    images = [dict(id=0, file_name="a.png", width=WIDTH, height=HEIGHT)]
    return {
        "x.json": json.dumps(dict(images=images, annotations=annotations, categories=categories))
    }


def format_yolo(kind, objects):
    rows = []
    for index, shape in objects:
        points = shape / (WIDTH, HEIGHT)
        values = [*points.mean(0), *np.ptp(points, axis=0)] if kind == "box" else points.flat
        rows.append(" ".join(map(str, [index, *values])))
    return {"a.txt": "\n".join(rows), "../data.yaml": f"val: val\nnc: 3\nnames: {list(NAMES)}"}


def format_voc(kind, objects):
    text = ""
    for index, shape in objects:
        suffixes, tag = (("min", "max"), "bndbox") if kind == "box" else (range(1, 99), "polygon")
        points = "".join(
            f"<x{suffix}>{x}</x{suffix}><y{suffix}>{y}</y{suffix}>"
            for suffix, (x, y) in zip(suffixes, shape, strict=False)
        )
        text += f"<object><name>{NAMES[index]}</name><{tag}>{points}</{tag}></object>"
    return {"a.xml": f"<annotation>{text}</annotation>"}


def crop_mask(mask):
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return left, top, mask[top : top + height, left : left + width]


def format_cvat(kind, objects):
    text = ""
    for index, shape in objects:
        if kind == "box":
            attributes = 'xtl="{}" ytl="{}" xbr="{}" ybr="{}"'.format(*shape.flat)
        elif kind == "polygon":
            attributes = 'points="{}"'.format(";".join(f"{x},{y}" for x, y in shape))
        else:
            left, top, patch = crop_mask(shape)
            counts = [0] * int(patch[0, 0]) + [len(list(run)) for _, run in groupby(patch.flat)]
            attributes = 'rle="{}" left="{}" top="{}" height="{}" width="{}"'.format(
                ", ".join(map(str, counts)), left, top, *patch.shape
            )
        text += f'<{kind} label="{NAMES[index]}" z_order="0" {attributes}/>'
    return {"x.xml": f'<annotations><image id="0" name="a.png">{text}</image></annotations>'}


def format_labelme(kind, objects):
    def format_geometry(shape):
        if kind != "mask":
            return dict(shape_type=kind.replace("box", "rectangle"), points=shape.tolist())
        left, top, patch = crop_mask(shape)
        encoded = base64.b64encode(cv2.imencode(".png", patch * np.uint8(255))[1]).decode()
        points = [[left, top], [left + patch.shape[1] - 1, top + patch.shape[0] - 1]]
        return dict(shape_type="mask", points=points, mask=encoded)

    shapes = [
        dict(label=NAMES[index], group_id=None, **format_geometry(shape))
        for index, shape in objects
    ]
    return {"a.json": json.dumps(dict(shapes=shapes, imagePath="a.png", imageData=None))}


FORMATS = [
    (formatter, kind)
    for formatter in (format_coco, format_cvat, format_labelme, format_voc, format_yolo)
    for kind in ("box", "polygon", "mask")
    if kind != "mask" or formatter not in (format_voc, format_yolo)
]


def generate_shape(generator, kind):
    """Return a box's two corners, a polygon's points, or a boolean mask."""
    start, size = generator.uniform(0, 20, 2), generator.uniform(6, 25, 2)
    if kind == "mask":
        mask = np.zeros((HEIGHT, WIDTH), bool)
        (left, top), (width, height) = start.astype(int), size.astype(int)
        mask[top : top + height, left : left + width] = generator.random((height, width)) < 0.6
        return mask
    fractions = np.array([[0, 0], [1, 1]])
    if kind == "polygon":
        fractions = [[0, 0], [1, 0], [1, 1], *generator.random((generator.integers(5), 2)) / (9, 1)]
    return (start + fractions * size).round(2)


def write_random_dataset(root, formatter, kind, count):
    generator = np.random.default_rng(0)
    for image_index, split in enumerate(("train", "val")):
        objects = [
            (int(generator.integers(3)), generate_shape(generator, kind)) for _ in range(count)
        ]
        write_files(root / split, {"a.png": image_index} | formatter(kind, objects))
    return objects


@pytest.mark.parametrize(("formatter", "kind"), FORMATS)
def test_reader_round_trips_random_annotations(data_root, formatter, kind):
    objects = write_random_dataset(data_root, formatter, kind, 40)
    [sample] = inspect_instances(data_root, with_masks=kind != "box").splits["val"]
    for (index, shape), actual in zip(objects, sample.label.annotations, strict=True):
        assert actual["name"] == NAMES[index]
        if kind == "mask":
            _, _, mask = decode_mask_patch(actual["segmentation"], (WIDTH, HEIGHT))
            np.testing.assert_array_equal(mask, shape)
            continue
        np.testing.assert_allclose(actual["bbox"], get_extent(shape), atol=1e-3)
        if kind == "polygon":
            np.testing.assert_allclose(actual["segmentation"], [shape.ravel()], atol=1e-3)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("mode", ["L", "I;16", "P", "RGB"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_read_mask_values_round_trips_random_masks(tmp_path, mode, suffix, orientation):
    generator = np.random.default_rng(0)
    indices = generator.integers(0, 9, (HEIGHT, WIDTH), np.uint8)
    colors = generator.integers(0, 256, (9, 3), np.uint8)
    pixels = {"I;16": np.uint16(indices) * 1000, "RGB": colors[indices]}.get(mode, indices)
    image, exif = Image.fromarray(np.rot90(pixels, orientation == 6).copy()), Image.Exif()
    exif[0x0112] = orientation
    if mode == "P":
        image.putpalette(colors.tobytes())
    file = save_image(tmp_path / f"a.{suffix}", image, exif=exif)
    expected = pixels @ np.array([2**16, 2**8, 1]) if mode == "RGB" else pixels
    np.testing.assert_array_equal(read_mask_values(file, mode == "RGB"), expected)
    info = inspect_mask(file)
    assert info.size == (WIDTH, HEIGHT)
    assert sorted(info.pixel_counts.values()) == sorted(np.bincount(indices.flat))


REPLACEMENTS = (
    *("", "0", "-1", "0.5", "1e999", "NaN", "9" * 30, "1e12", "null", "true", "[]", "{}", "[[]]"),
    *('""', '"x"', '"7"', "[1]", "x", ",", ";", " ", "\n", "\u00a0", "\u0663", "../", "<a/>"),
)
TOKEN_PATTERN = re.compile(r'"[^"]*"(?=[,}])|\[[^][]*\]|[\w.]+|[,;\n ]')


def fuzz_files(root, read, run_count):
    """Call `read` with a few tokens of one text file replaced. Only `MmwinError` may be raised."""
    generator = random.Random(0)
    files = sorted(file for file in root.rglob("*.*") if file.suffix != ".png")
    rejected_count = run_count
    for _ in range(run_count):
        file = generator.choice(files)
        text = original = file.read_text("utf-8")
        for _ in range(generator.randint(1, 2)):
            start, stop = generator.choice([*TOKEN_PATTERN.finditer(text + " ")]).span()
            text = text[:start] + generator.choice(REPLACEMENTS) + text[stop:]
        file.write_text(text, "utf-8")
        with suppress(MmwinError):
            read(create_summary(root))
            rejected_count -= 1
        file.write_text(original, "utf-8")
    assert 0 < rejected_count < run_count


@pytest.mark.slow
@pytest.mark.parametrize(("formatter", "kind"), FORMATS)
def test_reader_raises_only_clean_errors(data_root, formatter, kind):
    def read_both_ways(summary):
        if reader := find_reader(summary):
            read_instances(reader, with_masks=False)
            if kind != "box":
                read_polygon_labels(find_reader(create_summary(data_root)))

    write_random_dataset(data_root, formatter, kind, 2)
    fuzz_files(data_root, read_both_ways, 100)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("train.csv", "index,image,label,split\n0,0.png,a,train\n1,1.png,b,val\n"),
        ("train.csv", "id,a,b\n0,1,0\n1,0,1\n"),
        ("train.txt", "0.png 0\n1.png 1\n0.png 0\n"),
        ("classes.csv", "value,name,r,g,b\n0,a,0,0,0\n1,b,1,2,3\n"),
        ("labelmap.txt", "a:0,0,0::\nb:1,2,3::\n"),
        ("label_colors.txt", "0 0 0 a\n1 2 3 b\n"),
    ],
)
def test_class_file_readers_raise_only_clean_errors(data_root, name, text):
    def read(summary):
        return (
            read_class_tables(summary, False)
            if "train" in name
            else read_label_map(summary.directory)
        )

    fuzz_files(write_files(data_root, {"0.png": 0, "1.png": 1, name: text}), read, 150)

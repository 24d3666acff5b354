"""Write small datasets with one color per class, so that the pixels determine the labels."""

import json

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 64, 48
NAMES = ("red", "green", "blue")
CLASSES = ("ground", *NAMES)
COLORS = np.array([(220, 0, 0), (0, 220, 0), (0, 0, 220)], np.uint8)
UNUSUAL_NAMES = ("""it's a "cat", really""", "кошка\\n", "猫")


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **options)
    return path


def save_rotated_image(path, pixels):
    """Store the pixels rotated by 90 degrees, with the EXIF orientation that restores them."""
    exif = Image.Exif()
    exif[0x0112] = 6
    return save_image(path, np.rot90(pixels).copy(), exif=exif, quality=95)


def get_boxes(index):
    """Return the class, x, y, width and height of both objects in image `index`."""
    return [(index % 3, 2 + index % 5, 4, 20, 30), ((index + 1) % 3, 34, 8 + index % 7, 24, 16)]


def create_image(index):
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    for class_index, x, y, width, height in get_boxes(index):
        pixels[y : y + height, x : x + width] = COLORS[class_index]
    pixels[-1, -1] = index % 64, index // 64 % 64, 0  # Makes each image unique.
    return pixels


def create_mask(index):
    """Return the mask of image `index`: 0 where no channel exceeds 110, otherwise 1 to 3."""
    return ((create_image(index) > 110) @ np.array([1, 2, 3])).astype(np.uint8)


def write_coco_images(directory, count=6, names=NAMES):
    """Write `count` images into `directory`, and return their annotations."""
    images, annotations = [], []
    for index in range(count):
        save_image(directory / f"{index}.png", create_image(index))
        images.append(dict(id=index, file_name=f"{index}.png", width=WIDTH, height=HEIGHT))
        for class_index, x, y, width, height in get_boxes(index):
            polygon = [x, y, x + width, y, x + width, y + height, x, y + height]
            annotations.append(
                dict(
                    id=len(annotations),
                    image_id=index,
                    category_id=class_index + 1,
                    bbox=[x, y, width, height],
                    segmentation=[polygon],
                    area=width * height,
                    iscrowd=0,
                )
            )
    categories = [dict(id=category_id, name=name) for category_id, name in enumerate(names, 1)]
    return dict(info={}, images=images, annotations=annotations, categories=categories)


def write_json(path, contents, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(contents, ensure_ascii=False), encoding)


def write_coco_dataset(
    root, change=lambda contents, directory: None, names=NAMES, encoding="utf-8"
):
    """Write Roboflow's layout, after `change(contents, directory)` has modified each split."""
    for split in ("train", "valid"):
        contents = write_coco_images(root / split, names=names)
        change(contents, root / split)
        write_json(root / split / "_annotations.coco.json", contents, encoding)
    return root


def write_mask_dataset(root, encode=lambda mask: mask, classes=CLASSES, count=6):
    for split in ("train", "val"):
        for index in range(count):
            save_image(root / "images" / split / f"{index}.png", create_image(index))
            save_image(root / "masks" / split / f"{index}.png", encode(create_mask(index)))
    if classes:
        (root / "classes.txt").write_text("\n".join(classes) + "\n", "utf-8")
    return root


def write_class_dataset(root, names=NAMES, splits=("train", "val"), count=2):
    for split in splits:
        for name, color in zip(names, COLORS, strict=False):
            for index in range(count):
                pixels = np.tile(color, (HEIGHT, WIDTH, 1))
                pixels[-1, -1] = index, len(split), 0
                save_image(root / split / name / f"{index}.png", pixels)
    return root


def write_two_class_images(directory, indices, name="{}.png"):
    """Write the images with even `indices` into the class directory `a`, and the odd into `b`."""
    for index in indices:
        save_image(directory / "ab"[index % 2] / name.format(index), create_image(index))
    return directory


def write_pair_dataset(root, inputs="{}/input/{}.png", targets="{}/target/{}.png"):
    for split in ("train", "val"):
        for index in range(6):
            save_image(root / inputs.format(split, index), create_image(index) // 2)
            save_image(root / targets.format(split, index), create_image(index) // 2 * 2)
    return root

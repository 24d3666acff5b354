"""Time the inspection of `mmwin check` in each format: python -m benchmarks.checking [IMAGES]

The images are JPEGs of 64 x 48 with five objects each, and most files are hard links to a few. So
this measures mmwin's overhead per image, excluding disk reads and the decoding of large masks.
"""

import argparse
import contextlib
import io
import json
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from mmwin.config import load_config
from mmwin.data import fit_config

BOX_CONFIG, MASK_CONFIG = "faster_rcnn_swin_t_coco", "mask_rcnn_swin_t_coco"
WIDTH, HEIGHT, OBJECT_SIZE = 64, 48, 10
OBJECT_LEFT_EDGES = range(2, 60, 12)
POLYGONS = [
    [(x, 4), (x + OBJECT_SIZE, 4), (x + OBJECT_SIZE, 4 + OBJECT_SIZE), (x, 4 + OBJECT_SIZE)]
    for x in OBJECT_LEFT_EDGES
]
MAX_LINKS_PER_FILE = 1000
Names = list[str]


def write_linked_files(
    root: Path, pattern: str, names: Names, contents: bytes | Callable[[], bytes]
) -> None:
    """Create `root / pattern.format(name)` for each of `names`, mostly as hard links."""
    for index, name in enumerate(names):
        path = root / pattern.format(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if index % MAX_LINKS_PER_FILE == 0:
            original = path
            path.write_bytes(contents() if callable(contents) else contents)
        else:
            path.hardlink_to(original)


def encode_image(pixels: np.ndarray, image_format: str) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, image_format)
    return file.getvalue()


def generate_jpeg() -> bytes:
    return encode_image(np.random.default_rng().integers(256, size=(HEIGHT, WIDTH, 3)), "JPEG")


def write_coco(root: Path, names: Names) -> None:
    images = [dict(id=name, file_name=f"{name}.jpg") for name in names]
    shapes = [
        dict(
            bbox=[*points[0], OBJECT_SIZE, OBJECT_SIZE],
            area=OBJECT_SIZE**2,
            segmentation=[np.ravel(points).tolist()],
        )
        for points in POLYGONS
    ]
    objects = [dict(shape, image_id=name, category_id=1) for name in names for shape in shapes]
    contents = dict(images=images, annotations=objects, categories=[dict(id=1, name="a")])
    (root / "labels.json").write_text(json.dumps(contents))


def write_yolo(root: Path, names: Names) -> None:
    lines = (
        f"0 {(x + OBJECT_SIZE / 2) / WIDTH} 0.2 {OBJECT_SIZE / WIDTH} 0.2\n"
        for x in OBJECT_LEFT_EDGES
    )
    write_linked_files(root, "labels/{}.txt", names, "".join(lines).encode())


def write_voc(root: Path, names: Names) -> None:
    box = "<object><name>a</name><bndbox><xmin>{}</xmin><ymin>4</ymin><xmax>{}</xmax><ymax>14"
    objects = "".join(
        f"{box.format(x, x + OBJECT_SIZE)}</ymax></bndbox></object>" for x in OBJECT_LEFT_EDGES
    )
    write_linked_files(
        root, "Annotations/{}.xml", names, f"<annotation>{objects}</annotation>".encode()
    )


def write_labelme(root: Path, names: Names) -> None:
    shapes = [dict(label="a", points=points) for points in POLYGONS]
    write_linked_files(root, "images/{}.json", names, json.dumps(dict(shapes=shapes)).encode())


def write_cvat(root: Path, names: Names) -> None:
    boxes = "".join(
        f'<box label="a" xtl="{x}" ytl="4" xbr="{x + OBJECT_SIZE}" ybr="14"/>'
        for x in OBJECT_LEFT_EDGES
    )
    images = "".join(f'<image name="{name}.jpg">{boxes}</image>' for name in names)
    (root / "annotations.xml").write_text(f"<annotations>{images}</annotations>")


def write_masks(root: Path, names: Names) -> None:
    write_linked_files(root, "masks/{}.png", names, encode_image(np.eye(HEIGHT, WIDTH), "PNG"))


def write_csv(root: Path, names: Names) -> None:
    rows = (f"{name}.jpg,{'ab'[index % 2]}\n" for index, name in enumerate(names))
    (root / "labels.csv").write_text("image,label\n" + "".join(rows))


def write_class_directories(root: Path, names: Names) -> None:
    (root / "images").rename(root / "a")
    (root / "b").mkdir()
    for name in names[::2]:
        (root / f"a/{name}.jpg").rename(root / f"b/{name}.jpg")


FORMATS = {
    "COCO polygons": (MASK_CONFIG, write_coco),
    "YOLO boxes": (BOX_CONFIG, write_yolo),
    "Pascal VOC boxes": (BOX_CONFIG, write_voc),
    "LabelMe polygons": (MASK_CONFIG, write_labelme),
    "CVAT boxes": (BOX_CONFIG, write_cvat),
    "Label masks": ("upernet_swin_t_ade20k", write_masks),
    "Classes in CSV": ("cls_swin_t_in1k", write_csv),
    "Class folders": ("cls_swin_t_in1k", write_class_directories),
}


def time_inspection(
    config: str, write_labels: Callable[[Path, Names], None], image_count: int
) -> float:
    """Return the CPU time of one inspection."""
    with TemporaryDirectory() as directory:
        for split, count in dict(
            train=image_count - image_count // 5, val=image_count // 5
        ).items():
            root, names = Path(directory, "data", split), [f"{split[0]}{n}" for n in range(count)]
            write_linked_files(root, "images/{}.jpg", names, generate_jpeg)
            write_labels(root, names)
        cfg = load_config(config)
        cfg.work_dir = f"{directory}/work"
        start = time.process_time()
        with contextlib.redirect_stdout(io.StringIO()):
            fit_config(cfg, f"{directory}/data")
        return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=int, nargs="?", default=100_000)
    image_count = parser.parse_args().images
    print(f"| Format | {image_count // 10:,} images | {image_count:,} images |\n|---|---|---|")
    for name, (config, write_labels) in FORMATS.items():
        time_inspection(config, write_labels, 10)  # The first call imports the OpenMMLab library.
        times = (
            f"{time_inspection(config, write_labels, count):.1f} s"
            for count in (image_count // 10, image_count)
        )
        print(f"| {name} | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main()

"""Generate datasets with the layout, image sizes and object counts of COCO and ADE20K."""

import json
from pathlib import Path

import cv2
import numpy as np
from mmdet.datasets import CocoDataset

IMAGE_SIZES = ((480, 640), (427, 640), (375, 500), (426, 640))  # COCO's commonest, as (H, W)
MEAN_OBJECT_COUNT = 7  # as in COCO
POLYGON_VERTEX_COUNT = 24
ADE_IMAGE_COUNTS = {"training": 8, "validation": 3}


def write_generated_data(root: Path, image_count: int) -> Path:
    """Write `coco/` with `image_count` images per split, and `ade/`, in `root`. Return `root`."""
    generator = np.random.default_rng(0)
    for split in ("train2017", "val2017"):
        _write_coco_split(root / "coco", split, image_count, generator)
    ade_root = root / "ade/ADEChallengeData2016"
    for split, count in ADE_IMAGE_COUNTS.items():
        for index in range(count):
            height, width = size = IMAGE_SIZES[index % len(IMAGE_SIZES)]
            labels = generator.integers(151, size=(4, 5), dtype=np.uint8)
            labels = cv2.resize(labels, (width, height), interpolation=cv2.INTER_NEAREST)
            _write_image(ade_root / f"annotations/{split}/{index}.png", labels)
            _write_image(ade_root / f"images/{split}/{index}.jpg", _create_image(size, generator))
    return root


def _write_coco_split(
    root: Path, split: str, image_count: int, generator: np.random.Generator
) -> None:
    class_names = CocoDataset.METAINFO["classes"]
    images, annotations = [], []
    for index in range(image_count):
        height, width = size = IMAGE_SIZES[index % len(IMAGE_SIZES)]
        _write_image(root / split / f"{index}.jpg", _create_image(size, generator))
        images.append(dict(id=index, file_name=f"{index}.jpg", height=height, width=width))
        for _ in range(generator.integers(1, 2 * MEAN_OBJECT_COUNT)):
            points = _create_polygon(size, generator)
            annotations.append(
                dict(
                    id=len(annotations) + 1,
                    image_id=index,
                    category_id=int(generator.integers(len(class_names))),
                    bbox=[*points.min(0), *np.ptp(points, axis=0)],
                    area=cv2.contourArea(points.astype(np.float32)),
                    segmentation=[points.ravel().tolist()],
                    iscrowd=0,
                )
            )
    categories = [dict(id=index, name=name) for index, name in enumerate(class_names)]
    path = root / f"annotations/instances_{split}.json"
    path.parent.mkdir(exist_ok=True)
    dataset = dict(info={}, images=images, annotations=annotations, categories=categories)
    path.write_text(json.dumps(dataset), encoding="utf-8")


def _create_polygon(size: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
    """Return the (x, y) vertices of an irregular ellipse inside an image of `size`."""
    extent = np.array(size[::-1])
    radii = extent * np.exp(generator.uniform(-4, -1)) * generator.uniform(0.7, 1.3, 2)
    angles = np.linspace(0, 2 * np.pi, POLYGON_VERTEX_COUNT, endpoint=False)
    directions = np.stack([np.cos(angles), np.sin(angles)], 1)
    center = generator.uniform(radii, extent - radii)
    return center + radii * directions * generator.uniform(0.7, 1, (len(angles), 1))


def _create_image(size: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
    """Return smoothed noise, whose JPEG file is about as large as a photograph's."""
    noise = generator.integers(256, size=(size[0] // 6, size[1] // 6, 3), dtype=np.uint8)
    return cv2.resize(noise, size[::-1])


def _write_image(path: Path, pixels: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, pixels)[1].tobytes())

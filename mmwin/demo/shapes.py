"""A synthetic COCO dataset: shapes of random color, size and angle on a noisy background."""

import json
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from mmwin.images import write_png

IMAGE_SIZE = 96
VERTEX_COUNTS = {"circle": 32, "square": 4, "triangle": 3}  # All are regular polygons.


def _generate_polygons(rng: np.random.Generator) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the category id and the `(N, 2)` vertices of a few non-overlapping shapes."""
    circles: list[tuple[np.ndarray, float]] = []
    for _ in range(12):
        radius = rng.uniform(12, 22)
        center = rng.uniform(radius, IMAGE_SIZE - radius, 2)
        if all(
            np.hypot(*(center - other_center)) > radius + other_radius
            for other_center, other_radius in circles
        ):
            circles.append((center, radius))
            category = int(rng.integers(len(VERTEX_COUNTS)))
            vertex_count = list(VERTEX_COUNTS.values())[category]
            angles = 2 * np.pi * (rng.random() + np.arange(vertex_count) / vertex_count)
            yield category + 1, center + radius * np.stack([np.cos(angles), np.sin(angles)], 1)


def generate_split(root: Path, split: str, count: int, seed: int) -> None:
    """Write `count` images to `{root}/{split}/` and their annotations to `{root}/{split}.json`."""
    rng = np.random.default_rng(seed)
    images: list[dict] = []
    annotations: list[dict] = []
    for image_id in range(count):
        background = rng.integers(0, 100, (4, 4, 3), dtype=np.uint8)
        image = cv2.resize(background, (IMAGE_SIZE, IMAGE_SIZE))
        for category, polygon in _generate_polygons(rng):
            # COCO puts a pixel's center at +0.5, OpenCV at 0. `shift=4` sets a unit of 1/16 pixel.
            points = ((polygon - 0.5) * 16).round().astype(np.int32)
            cv2.fillConvexPoly(image, points, rng.integers(100, 256, 3).tolist(), shift=4)
            annotations.append(
                dict(
                    id=len(annotations) + 1,
                    image_id=image_id,
                    category_id=category,
                    bbox=[*polygon.min(0), *np.ptp(polygon, axis=0)],
                    segmentation=[polygon.ravel().tolist()],
                    area=cv2.contourArea(polygon.astype(np.float32)),
                    iscrowd=0,
                )
            )
        images.append(
            dict(id=image_id, file_name=f"{image_id:04d}.png", width=IMAGE_SIZE, height=IMAGE_SIZE)
        )
        write_png(root / split / f"{image_id:04d}.png", image)
    categories = [
        dict(id=category_id, name=name) for category_id, name in enumerate(VERTEX_COUNTS, 1)
    ]
    coco = dict(info={}, images=images, annotations=annotations, categories=categories)
    (root / f"{split}.json").write_text(json.dumps(coco))

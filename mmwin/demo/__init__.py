"""A small end-to-end run: generate a dataset, train, evaluate and predict."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmwin.config import load_config
from mmwin.demo.shapes import generate_split
from mmwin.engine import launch
from mmwin.errors import MmwinError
from mmwin.images import list_images, write_png
from mmwin.predict import Predictor
from mmwin.utils.output_ownership import create_output_directory, create_output_file

CONFIG_PATH = Path(__file__).with_name("mask_rcnn_cswin_shapes.py")
IMAGE_COUNTS = {"train": 400, "test": 48}
METRIC_NAMES = ("coco/bbox_mAP", "coco/bbox_mAP_50", "coco/segm_mAP", "coco/segm_mAP_50")
THUMBNAIL_SIZE = 176  # The side length of each image in the visualization, in pixels.


class DemoResult(NamedTuple):
    metrics: dict[str, float]
    checkpoint: Path
    image_directory: Path
    visualization_path: Path


def run_demo(work_dir: str | Path | None = None) -> DemoResult:
    """Run the demo in `work_dir`, which must be new or empty (default: work_dirs/demo)."""
    directory = create_output_directory(work_dir, "work_dirs/demo")
    data_root = directory.absolute() / "shapes"
    for seed, (split, image_count) in enumerate(IMAGE_COUNTS.items()):
        generate_split(data_root, split, image_count, seed)

    cfg = load_config(CONFIG_PATH)
    cfg.work_dir = str(directory)
    cfg.train_dataloader.dataset.data_root = cfg.test_dataloader.dataset.data_root = str(data_root)
    cfg.test_evaluator.ann_file = str(data_root / "test.json")
    checkpoint = directory / f"epoch_{launch.train(cfg).epoch}.pth"
    cfg.load_from = str(checkpoint)
    metrics = launch.evaluate(cfg)
    if missing := [name for name in METRIC_NAMES if name not in metrics]:
        raise MmwinError(
            f"Evaluating {checkpoint} returned no {', '.join(missing)}, so training has failed. "
            "`mmwin doctor` checks the environment."
        )

    visualization_path = directory / "predictions.png"
    draw_examples(checkpoint, data_root / "test", visualization_path)
    return DemoResult(metrics, checkpoint, data_root / "test", visualization_path)


def draw_examples(checkpoint: Path, image_directory: Path, output_path: Path) -> None:
    """Draw the predictions for every eighth image, side by side."""
    results = Predictor(checkpoint, score_thr=0.75)(list_images(image_directory)[2::8])
    size_range = THUMBNAIL_SIZE, THUMBNAIL_SIZE
    with create_output_file(output_path) as temporary_path:
        write_png(
            temporary_path,
            np.hstack([result.draw(long_side_range=size_range) for result in results]),
        )

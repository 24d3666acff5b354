"""Measure `mmwin predict` on large images and long videos, with the detector of `mmwin demo`.

python benchmarks/large_inputs.py work_dirs/demo
"""

import argparse
import io
import json
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

IMAGE_SIZE, MOSAIC_COLUMNS = 96, 8


def run_predict(demo_directory: Path, source: Path, output_directory: Path, *flags: str) -> float:
    """Run the command, and return its peak resident memory in GB."""
    command = [
        sys.executable,
        "-m",
        "mmwin",
        "predict",
        demo_directory / "epoch_8.pth",
        source,
        *flags,
    ]
    process = subprocess.Popen([*command, "--out-dir", output_directory], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"mmwin predict failed on {source}")
    return usage.ru_maxrss * 1024 / 1e9


def evaluate_predictions(ground_truth: dict, output_directory: Path) -> str:
    detections = json.loads((output_directory / "predictions.json").read_text())["annotations"]
    aps = []
    with redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = ground_truth
        coco.createIndex()
        for iou_type in ("bbox", "segm"):
            evaluation = COCOeval(coco, coco.loadRes(detections), iou_type)
            evaluation.params.maxDets = [10**6]
            evaluation.evaluate()
            evaluation.accumulate()
            aps.append(evaluation.eval["precision"][..., 0, 0].mean())
    return "box AP {:.3f}, mask AP {:.3f}".format(*aps)


def evaluate_mosaic(demo_directory: Path, directory: Path, images: list[np.ndarray]) -> np.ndarray:
    """Evaluate the test images separately and as one mosaic. Return the mosaic."""
    rows = [
        np.hstack(images[start : start + MOSAIC_COLUMNS])
        for start in range(0, len(images), MOSAIC_COLUMNS)
    ]
    mosaic = np.vstack(rows)
    cv2.imwrite(directory / "mosaic.png", mosaic)
    image_annotations = json.loads((demo_directory / "shapes/test.json").read_text())
    size = dict(height=mosaic.shape[0], width=mosaic.shape[1])
    mosaic_annotations = image_annotations | dict(images=[dict(id=1, **size)], annotations=[])
    for shape in image_annotations["annotations"]:
        corner = IMAGE_SIZE * np.array(divmod(shape["image_id"], MOSAIC_COLUMNS)[::-1])
        polygon = (np.reshape(shape["segmentation"], (-1, 2)) + corner).ravel().tolist()
        box = [*(shape["bbox"][:2] + corner), *shape["bbox"][2:]]
        mosaic_annotations["annotations"].append(
            shape | dict(image_id=1, bbox=box, segmentation=[polygon])
        )
        shape["image_id"] += 1
    for image in image_annotations["images"]:
        image["id"] += 1

    for name, ground_truth, source, flags in (
        ("parts", image_annotations, demo_directory / "shapes/test", []),
        ("mosaic, untiled", mosaic_annotations, directory / "mosaic.png", ["--no-tile"]),
        ("mosaic, in tiles", mosaic_annotations, directory / "mosaic.png", ["--tile"]),
    ):
        run_predict(demo_directory, source, directory / name, "--score-thr", "0.05", *flags)
        print(f"{name}: {evaluate_predictions(ground_truth, directory / name)}", flush=True)
    return mosaic


def write_enlarged_image(image: np.ndarray, path: Path) -> None:
    cv2.imwrite(path, cv2.resize(image, (20_000, 20_000)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demo", type=Path, help="the work directory of `mmwin demo`")
    demo_directory = parser.parse_args().demo
    images = [cv2.imread(path) for path in sorted((demo_directory / "shapes/test").iterdir())]
    with TemporaryDirectory() as name:
        directory = Path(name)
        mosaic = evaluate_mosaic(demo_directory, directory, images)

        with ProcessPoolExecutor(1) as executor:  # A child inherits its parent's peak memory.
            executor.submit(
                write_enlarged_image, np.tile(mosaic, (4, 3, 1)), directory / "huge.jpg"
            ).result()
        peak = run_predict(
            demo_directory, directory / "huge.jpg", directory / "huge", "--tile-size", "833"
        )
        count = len(json.loads((directory / "huge/predictions.json").read_text())["annotations"])
        print(f"20,000 x 20,000 in tiles: {count:,} objects, {peak:.2f} GB", flush=True)

        for frame_count in (500, 5000):
            path = directory / f"{frame_count}.mp4"
            video = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"mp4v"), 25, (384, 384))
            for index in range(frame_count):
                video.write(cv2.resize(images[index // 10 % len(images)], (384, 384)))
            video.release()
            peak = run_predict(demo_directory, path, directory / str(frame_count), "--no-tile")
            print(f"{frame_count:,} frames: {peak:.3f} GB", flush=True)


if __name__ == "__main__":
    main()

"""Fine-tune briefly at the default learning rate, at a quarter of it and at four times it.

    python -m benchmarks.rates FOLDER

FOLDER contains `bccd/` and `camvid/` as distributed. The classification set is cropped from CamVid.
Each result is cached in the work directory, so the sweep can be stopped and resumed.
"""

import argparse
import json
import math
import shutil
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mmwin.cli import main as run_mmwin
from mmwin.config import load_config

WEIGHTS = "hf://timm/swin_tiny_patch4_window7_224.ms_in1k"
PATCH_SIZE, UNLABELED_INDEX = 64, 11


class Experiment(NamedTuple):
    config: str
    metric: str
    batch_sizes: tuple[int, int]
    flags: str
    options: str = ""


EXPERIMENTS = {
    "bccd": Experiment(
        "faster_rcnn_swin_t_coco",
        "coco/bbox_mAP",
        (2, 8),
        "--epochs 2 --image-size 128",
        "model.train_cfg.rcnn.sampler.num=64 model.test_cfg.rpn.max_per_img=100 "
        "model.train_cfg.rpn_proposal.nms_pre=300 model.train_cfg.rpn_proposal.max_per_img=200",
    ),
    "camvid": Experiment("upernet_swin_t_ade20k", "mIoU", (2, 8), "--epochs 4 --image-size 128"),
    "patches": Experiment(
        "cls_swin_t_in1k",
        "accuracy/top1",
        (8, 32),
        "--epochs 2",
        "train_dataloader.dataset.pipeline.1.scale=64 val_dataloader.dataset.pipeline.1.scale=73 "
        "val_dataloader.dataset.pipeline.2.crop_size=64",
    ),
}


def crop_patches(camvid: Path, output_directory: Path, patches_per_class: int = 100) -> None:
    """Save square patches of CamVid's frames, each under the class that covers most of it."""
    rng = np.random.default_rng(0)
    for split in ("train", "val"):
        patches = defaultdict(list)
        for frame in sorted((camvid / split).iterdir()):
            image = np.asarray(Image.open(frame))
            labels = np.asarray(Image.open(camvid / f"{split}annot" / frame.name))
            for top, left in rng.integers(np.subtract(labels.shape, PATCH_SIZE), size=(400, 2)):
                square = np.s_[top : top + PATCH_SIZE, left : left + PATCH_SIZE]
                patches[np.bincount(labels[square].ravel()).argmax()].append(image[square])
        if split == "train":
            classes = [
                k for k in patches if k != UNLABELED_INDEX and len(patches[k]) >= patches_per_class
            ]
        for label in classes:
            Path(output_directory, split, str(label)).mkdir(parents=True)
            for index in rng.permutation(len(patches[label]))[:patches_per_class]:
                patch = Image.fromarray(patches[label][index])
                patch.save(output_directory / split / str(label) / f"{index}.png")


def train_and_evaluate(
    experiment: Experiment,
    data_root: Path,
    batch_size: int,
    learning_rate: float,
    work_dir: Path,
    extra_options: list[str],
) -> float:
    """Train once, and return the last checkpoint's metric on the validation split."""
    options = "randomness.seed=0 train_cfg.val_interval=1000000 train_dataloader.num_workers=0"
    options += " val_dataloader.num_workers=0 default_hooks.checkpoint.save_best=None"
    options += " default_hooks.checkpoint.interval=1000000"
    flags = f"{experiment.flags} --batch-size {batch_size} --lr {learning_rate}"
    flags += f" --pretrained {WEIGHTS} --amp"
    shutil.rmtree(work_dir, ignore_errors=True)
    path_flags = ["--data", str(data_root), "--work-dir", str(work_dir)]
    cfg_options = [*options.split(), *experiment.options.split(), *extra_options]
    run_mmwin(
        ["train", experiment.config, *path_flags, *flags.split(), "--cfg-options", *cfg_options]
    )
    [log] = work_dir.glob("*/vis_data/scalars.json")
    rows = [json.loads(line) for line in log.read_text().splitlines()]
    shutil.rmtree(work_dir)
    return next((row[experiment.metric] for row in reversed(rows) if experiment.metric in row), 0.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", choices=EXPERIMENTS, default=list(EXPERIMENTS))
    parser.add_argument("--multiples", nargs="+", type=float, default=[1, 0.25, 4])
    parser.add_argument("--batches", nargs="+", type=int, help="instead of each dataset's defaults")
    parser.add_argument("--cfg-options", nargs="+", default=[], help="as for mmwin train")
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/rates"))
    args = parser.parse_args()
    cache_path = args.work_dir / "scores.json"
    args.work_dir.mkdir(parents=True, exist_ok=True)
    scores = json.loads(cache_path.read_text()) if cache_path.exists() else {}

    table = ["| Data | Metric | Batch | Rate | Times the default | Score |", "|---" * 6 + "|"]
    for name in args.sets:
        experiment, data_root = EXPERIMENTS[name], args.folder / name
        if name == "patches" and not (data_root := args.work_dir / name).exists():
            crop_patches(args.folder / "camvid", data_root)
        default = load_config(experiment.config).fine_tuning
        for batch_size in args.batches or experiment.batch_sizes:
            for multiple in args.multiples:
                learning_rate = multiple * default.lr * math.sqrt(batch_size / default.batch_size)
                key = " ".join([name, str(batch_size), f"{learning_rate:.3g}", *args.cfg_options])
                if key not in scores:
                    start = time.process_time()
                    score = train_and_evaluate(
                        experiment,
                        data_root,
                        batch_size,
                        learning_rate,
                        args.work_dir / "run",
                        args.cfg_options,
                    )
                    scores[key] = dict(score=score, cpu_seconds=round(time.process_time() - start))
                    cache_path.write_text(json.dumps(scores, indent=1))
                cells = (
                    name,
                    experiment.metric,
                    batch_size,
                    f"{learning_rate:.3g}",
                    multiple,
                    scores[key]["score"],
                )
                table.append(f"| {' | '.join(map(str, cells))} |")
    print("\n".join(table))


if __name__ == "__main__":
    main()

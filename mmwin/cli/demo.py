"""Generate images of shapes, train a small CSWin Mask R-CNN, and evaluate it on held-out images.

It downloads nothing, and takes a few minutes on a CPU.
"""

import os
import shlex
from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--work-dir", metavar="DIR", help="a new or empty directory (default: work_dirs/demo)"
    )


def run_command(args: Namespace) -> None:
    from mmwin.demo import run_demo

    result = run_demo(args.work_dir)
    print("\nOn images that the model has not seen:")
    for label, metric in ("box", "bbox"), ("mask", "segm"):
        ap, ap50 = (result.metrics[f"coco/{metric}_mAP{suffix}"] for suffix in ("", "_50"))
        print(f"  {label:4} AP {ap:.3f}   AP50 {ap50:.3f}")
    print(f"Predictions: {result.visualization_path}\nCheckpoint:  {result.checkpoint}")
    arguments = shlex.join(map(os.path.relpath, (result.checkpoint, result.image_directory)))
    print(f"Next:        mmwin predict {arguments}")

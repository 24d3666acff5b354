"""Evaluate a checkpoint or an ONNX file on your data, or a checkpoint on a config's test split.

mmwin test best.pth --data my_data --show-dir pictures
mmwin test upernet_cswin_t_ade20k iter_160000.pth
mmwin test upernet_cswin_t_ade20k
mmwin test model.onnx --data my_data
"""

import argparse
from typing import Any

from mmwin.apis import evaluate_model
from mmwin.cli.options import add_shared_arguments, get_options, parse_path
from mmwin.ops.cpu.allocator import reuse_freed_memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", nargs="?", help="a file or a name from `mmwin list` (default: the checkpoint's)")
    add(
        "checkpoint",
        type=parse_path,
        help="a path, a URL, hf://owner/name, or an ONNX file "
        "(default for a shipped config: the authors' weights)",
    )
    add_shared_arguments(parser)
    add(
        "--out",
        type=parse_path,
        metavar="PATH",
        help="save predictions: a .pkl file, or a directory for label PNGs",
    )
    add(
        "--show-dir",
        type=parse_path,
        metavar="DIR",
        help="draw the predictions into this directory",
    )
    add("--tta", action="store_true", help="use the config's test-time augmentation")


def run_command(args: argparse.Namespace) -> dict[str, Any]:
    reuse_freed_memory()
    return evaluate_model(**get_options(args)).metrics

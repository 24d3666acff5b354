"""The flags that `train`, `test` and `check` share."""

import argparse
import math
import os
from typing import Any

from mmengine import DictAction

from mmwin.utils.distributed import LAUNCHERS


def parse_positive_int(text: str) -> int:
    """Parse an integer of at least 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer of at least 1")
    return int(text)


def parse_learning_rate(text: str) -> float:
    """Parse a finite number above 0."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return float(text)


def parse_path(text: str) -> str:
    """Parse a path or a URL. An empty value usually comes from an unset shell variable."""
    if not text:
        raise argparse.ArgumentTypeError("is empty")
    return os.path.expanduser(text)


class _ConfigOverridesAction(DictAction):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        try:
            super().__call__(parser, namespace, values, option_string)
        except (ValueError, AssertionError, RecursionError):
            parser.error("--cfg-options takes KEY=VALUE, with lists as in KEY=[1,2], and no dicts")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--cfg-options",
        nargs="+",
        action=_ConfigOverridesAction,
        default={},
        metavar="KEY=VALUE",
        help="config keys to override, such as model.backbone.with_cp=True",
    )
    add(
        "--device", help="such as cpu, cuda:1 or mps (default: the first CUDA device, else the CPU)"
    )
    add("--compile", action="store_true", help="compile the attention blocks with torch.compile")


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", metavar="DIR", help="a dataset directory to use instead of the config's")
    add("--batch-size", type=parse_positive_int, metavar="N", help="images per batch on each GPU")
    add(
        "--image-size",
        type=parse_positive_int,
        metavar="N",
        help="the size of the model's input, in pixels",
    )
    add(
        "--work-dir",
        type=parse_path,
        metavar="DIR",
        help="for logs and checkpoints (default: work_dirs/CONFIG)",
    )
    add_model_arguments(parser)
    add("--launcher", choices=["none", *LAUNCHERS], default="none")
    add("--local-rank", "--local_rank", type=int, default=0, help=argparse.SUPPRESS)


def add_schedule_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--epochs",
        type=parse_positive_int,
        metavar="N",
        help="scale the whole schedule to this length",
    )
    add(
        "--lr",
        type=parse_learning_rate,
        metavar="RATE",
        help="the peak learning rate, for this batch size",
    )


def get_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the parsed flags as keyword arguments of a function in `mmwin.apis`."""
    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    return {name: value for name, value in vars(args).items() if name != "local_rank"}

"""Train a detector, segmentor, classifier or restorer.

mmwin train mask_rcnn_cswin_t_coco --data my_data --epochs 20
"""

import argparse

from mmwin.apis import train_model
from mmwin.cli.options import (
    add_schedule_arguments,
    add_shared_arguments,
    get_options,
    parse_path,
    parse_positive_int,
)
from mmwin.engine.loggers import LOGGERS
from mmwin.ops.cpu.allocator import reuse_freed_memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("config", help="a config file, or a name from `mmwin list`")
    add_shared_arguments(parser)
    add_schedule_arguments(parser)
    add(
        "--pretrained",
        type=parse_path,
        metavar="PATH|URL|none",
        help="pretrained weights to use instead of the config's",
    )
    add(
        "--load-from",
        type=parse_path,
        metavar="PATH|URL",
        help="a full model to fine-tune, including its heads",
    )
    add_exclusive = parser.add_mutually_exclusive_group().add_argument
    add_exclusive(
        "--resume",
        type=parse_path,
        nargs="?",
        const=True,
        default=False,
        metavar="PATH",
        help="continue from this checkpoint, or from the work directory's last one",
    )
    add_exclusive("--overwrite", action="store_true", help="delete a previous run's checkpoints")
    add(
        "--seed",
        type=int,
        metavar="N",
        help="the random seed (default: the config's, else a random one)",
    )
    add(
        "--early-stop",
        type=parse_positive_int,
        metavar="N",
        help="stop after N validations without a better metric",
    )
    add(
        "--logger",
        action="append",
        choices=list(LOGGERS),
        help="also log to this experiment tracker",
    )
    add(
        "--amp",
        action=argparse.BooleanOptionalAction,
        help="mixed precision (default: on a GPU, with --data or if the recipe's authors used it)",
    )
    add("--auto-scale-lr", action="store_true", help="scale the learning rate to the batch size")
    add("--no-validate", action="store_true", help="do not evaluate during training")


def run_command(args: argparse.Namespace) -> None:
    reuse_freed_memory()
    train_model(**get_options(args))

"""Inspect a dataset and list the config changes, as `mmwin train --data` would, without training.

mmwin check mask_rcnn_swin_t_coco --data my_data
"""

import argparse

from mmwin.apis import check_dataset
from mmwin.cli import train
from mmwin.cli.options import get_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    train.add_arguments(parser)


def run_command(args: argparse.Namespace) -> None:
    check_dataset(**get_options(args))

"""Measure the parameters, FLOPs, speed and peak memory of configs, on random images.

mmwin benchmark mask_rcnn_swin_t_coco mask_rcnn_cswin_t_coco
mmwin benchmark cls_swin_t_in1k my_config.py --batch-size 64 --precision bfloat16 --out speed.tex
"""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import redirect_stdout

from mmwin.cli.options import add_model_arguments, parse_positive_int
from mmwin.cli.table_output import add_table_arguments, print_notes, write_tables
from mmwin.errors import MmwinError
from mmwin.experiments import benchmark
from mmwin.ops.cpu.allocator import reuse_freed_memory
from mmwin.utils.tables import resolve_table_format


def add_arguments(parser: ArgumentParser) -> None:
    add, defaults = parser.add_argument, benchmark.BenchmarkSettings
    add("configs", nargs="+", metavar="CONFIG", help="a config file, or a name from `mmwin list`")
    add(
        "--size",
        type=parse_positive_int,
        nargs=2,
        metavar=("HEIGHT", "WIDTH"),
        help="the image size (default: that of the paper's FLOPs)",
    )
    add("--precision", choices=benchmark.PRECISIONS, default=defaults.precision)
    for flag, name, description in (
        ("--batch-size", "batch_size", "images in each step"),
        ("--warmup", "warmup_count", "steps before the timed ones"),
        ("--repeats", "repeat_count", "timed steps"),
    ):
        help_text = f"{description} (default: %(default)s)"
        add(flag, dest=name, type=int, default=getattr(defaults, name), metavar="N", help=help_text)
    add("--no-training", action="store_true", help="measure inference only")
    add_model_arguments(parser)
    add_table_arguments(parser)


def run_command(args: Namespace) -> None:
    reuse_freed_memory()
    table_format = resolve_table_format(args.table_format, args.output_path)
    results = []
    with redirect_stdout(sys.stderr):  # A config or a model may print.
        configs, device = benchmark.load_benchmark_configs(
            args.configs, args.cfg_options, args.device, args.compile
        )
        settings = benchmark.BenchmarkSettings(
            device,
            args.size and tuple(args.size),
            args.batch_size,
            args.precision,
            args.warmup_count,
            args.repeat_count,
            includes_training=not args.no_training,
        )
        for name, cfg in configs.items():
            print_notes(f"Measuring {name}")
            results.append(benchmark.benchmark_config(cfg, name, settings))
    if any(result.cost or result.inference or result.training for result in results):
        write_tables([benchmark.build_benchmark_table(results)], table_format, args.output_path)
        print_notes(str(settings), *(note for result in results for note in result.notes))
    if errors := [error for result in results for error in result.errors]:
        raise MmwinError("\n".join(["These measurements failed:", *errors]))

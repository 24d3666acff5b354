"""Measure mmwin and its baselines, in bfloat16 on a GPU if there is one, otherwise on the CPU."""

import argparse
import json
import logging
import multiprocessing
import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks import commands, loader, measure, report
from benchmarks.generated_data import write_generated_data
from benchmarks.jobs import BATCH_SIZE
from benchmarks.suites import SUITES

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def measure_command_rows(args: argparse.Namespace) -> Iterator[report.Row]:
    # The samples have too few images to time a GPU.
    use_gpu_size = DEVICE.type == "cuda" and args.is_generated
    size = commands.GPU_RUN_SIZE if use_gpu_size else commands.CPU_RUN_SIZE
    for name, case in commands.iter_command_cases():
        if args.only in name:
            yield {
                "work": name,
                **commands.measure_command(*case, args.data.resolve(), args.out.resolve(), size),
            }


def measure_loader_rows(args: argparse.Namespace) -> Iterator[report.Row]:
    for name in loader.PIPELINE_CONFIGS:
        if args.only in name:
            yield loader.measure_loader(name, args.data, args.rounds)


def measure_model_rows(suite: str, args: argparse.Namespace) -> Iterator[report.Row]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        for workload in (workload for workload in SUITES[suite] if args.only in str(workload)):
            row = {"work": str(workload)}
            row |= measure.measure_timings(
                workload, DEVICE, args.rounds, args.budget, not args.no_compile
            )
            if suite != "untuned" and not args.no_memory:
                names = [
                    n
                    for n in row["ms"]
                    if n.startswith("mmwin") or n == report.find_fastest_baseline(row)
                ]
                row["mib"] = executor.submit(
                    measure.measure_memory, workload, DEVICE, names
                ).result()
            yield row


DATA_SUITES = {"commands": measure_command_rows, "loader": measure_loader_rows}
DEFAULT_SUITES = ["commands", "loader", "backbones", "models"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--suite", nargs="+", choices=[*DATA_SUITES, *SUITES], default=DEFAULT_SUITES)
    add(
        "--data",
        type=Path,
        default=os.environ.get("MMWIN_SAMPLE_DATA"),
        help="the directory that contains coco/ and ade/ (default: generated data)",
    )
    add("--only", default="", help="run only the rows whose name contains this text")
    add("--rounds", type=int, default=2, help="the minimum number of timings per model")
    add("--budget", type=float, default=1.5, help="add rounds until this many seconds are spent")
    add("--no-compile", action="store_true", help="omit the baselines under torch.compile")
    add("--no-memory", action="store_true")
    add("--out", type=Path, default=Path("work_dirs/benchmark"), help="the output directory")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    directory, args.is_generated = TemporaryDirectory(), not args.data  # It is removed at exit.
    if args.is_generated:
        image_count = BATCH_SIZE * commands.GPU_RUN_SIZE.iteration_count
        args.data = write_generated_data(Path(directory.name), image_count)

    for suite in args.suite:
        results = {**measure.describe_environment(DEVICE), "rows": []}
        print(report.HEADERS.get(suite, report.HEADERS["backbones"]))
        for row in (
            DATA_SUITES[suite](args) if suite in DATA_SUITES else measure_model_rows(suite, args)
        ):
            results["rows"].append(row)
            print(*report.format_lines(row), sep="\n", flush=True)
            text = json.dumps(results, ensure_ascii=False, indent=1)
            (args.out / f"{suite}.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()

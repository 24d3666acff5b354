"""Time full commands on COCO and ADE20K data, against OpenMMLab's own tools.

The baseline is the library's tool with the upstream Swin-T, heads and transforms. It imports mmwin
only for the operator fallbacks that mmcv-lite needs, so its RoIAlign and NMS are torchvision's.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from mmengine import Config

from benchmarks.jobs import JOBS, Job, build_job_config, save_random_weights, shrink_job_config
from mmwin.config.utils import get_dataset_config
from mmwin.engine import precision
from mmwin.engine.workers import choose_worker_count
from mmwin.utils.process import count_usable_cores

ROOT = Path(__file__).resolve().parents[1]
BACKBONES = {"mmwin, CSWin-T": "cswin", "mmwin, Swin-T": "swin"}
UPSTREAM_TOOL_SCRIPT = (
    "import mmwin, runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
)
PEAK_MEMORY_SCRIPT = (
    "import resource, subprocess, sys; subprocess.check_call(sys.argv[1:]); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
UPSTREAM_PREDICT_SCRIPTS = {
    "mmdet": "from mmdet.apis import DetInferencer as I; I(config, weights, show_progress=False)"
    "(images, out_dir=out, no_save_vis=True, no_save_pred=False)",
    "mmseg": "from mmseg.apis import MMSegInferencer as I; model = I(config, weights); "
    "model.visualize = lambda *_, **__: None; model(images, out_dir=out)",
}


class RunSize(NamedTuple):
    """How long a command runs. The first `warmup_count` iterations are not timed."""

    iteration_count: int
    test_image_count: int
    warmup_count: int
    is_tiny: bool = False  # a thin Swin-T on small images, to try the commands out


CPU_RUN_SIZE, GPU_RUN_SIZE = RunSize(4, 10, 1), RunSize(60, 90, 15)


def iter_command_cases() -> Iterator[tuple[str, tuple[Job, str, bool]]]:
    """Yield the name of each row and the first three arguments of `measure_command`."""
    for subcommand, amp in [("train", False), ("test", False), ("predict", False), ("train", True)]:
        for job in JOBS:
            if not amp or torch.cuda.is_available() or precision.has_native_cpu_bfloat16():
                yield f"{job.name}: {subcommand}{' --amp' * amp}", (job, subcommand, amp)


def measure_command(
    job: Job,
    subcommand: str,
    amp: bool,
    data_root: Path,
    output_directory: Path,
    size: RunSize = CPU_RUN_SIZE,
    backbones: Mapping[str, str] = BACKBONES,
) -> dict[str, Any]:
    """Return each tool's time per iteration (ms), total time (s) and peak host memory (MiB)."""
    row: dict[str, Any] = {"ms": {}, "command_s": {}, "mib": {}}
    for name, family in {**backbones, job.library: "swin"}.items():
        with TemporaryDirectory(dir=output_directory) as directory:
            work_dir, is_upstream = Path(directory), name == job.library
            cfg = _build_config(job, family, is_upstream, amp, data_root, work_dir, size)
            config, weights = work_dir / "config.py", work_dir / "weights.pth"
            images = _copy_test_images(cfg, work_dir)
            if subcommand == "predict":  # The upstream inferencers read an unwrapped dataset.
                cfg.test_dataloader.dataset = get_dataset_config(cfg.test_dataloader)
            cfg.dump(config)
            if subcommand != "train":
                save_random_weights(cfg, weights)
            command = _build_command(
                job, subcommand, is_upstream, config, weights, images, work_dir / "out"
            )
            if subcommand == "train" and not is_upstream:
                command.append("--amp" if amp else "--no-amp")
            seconds, peak = _run_python(command, output_directory / "last.log")
            if subcommand == "predict":
                iteration_seconds = seconds / len(list(images.iterdir()))
            else:
                iteration_seconds = json.loads((work_dir / "timing.json").read_text())
        row["ms"][name] = [round(1e3 * iteration_seconds, 1)]
        row["command_s"][name], row["mib"][name] = round(seconds, 1), peak
    return row


def _build_config(
    job: Job,
    family: str,
    is_upstream: bool,
    amp: bool,
    data_root: Path,
    work_dir: Path,
    size: RunSize,
) -> Config:
    """Return the job's config with the timing hook, and each tool's default number of workers."""
    cfg = build_job_config(
        job,
        family,
        data_root,
        is_upstream=is_upstream,
        iteration_count=size.iteration_count,
        test_image_count=size.test_image_count,
    )
    if size.is_tiny:
        shrink_job_config(cfg)
    cfg.custom_imports = dict(imports=["mmwin", "benchmarks.timing_hook"])
    timing_file = str(work_dir / "timing.json")
    cfg.custom_hooks = [dict(type="TimingHook", file=timing_file, warmup_count=size.warmup_count)]
    if amp and is_upstream:  # The upstream --amp means float16, and its boxes would be rounded.
        precision.use_mixed_precision(cfg)
    for split in ("train", "test"):
        loader = cfg[f"{split}_dataloader"]
        loader.num_workers = (
            min(loader.num_workers, count_usable_cores())
            if is_upstream
            else choose_worker_count(cfg, split)
        )
    return cfg


def _copy_test_images(cfg: Config, work_dir: Path) -> Path:
    """Return a new directory of 12 test images, repeating images if necessary."""
    dataset = get_dataset_config(cfg.test_dataloader)
    prefix = dataset.data_prefix.get("img") or dataset.data_prefix["img_path"]
    files, directory = sorted(Path(dataset.data_root, prefix).iterdir()), work_dir / "images"
    directory.mkdir()
    for index in range(12):
        shutil.copy(files[index % len(files)], directory / f"{index}.jpg")
    return directory


def _build_command(
    job: Job,
    subcommand: str,
    is_upstream: bool,
    config: Path,
    weights: Path,
    images: Path,
    output_directory: Path,
) -> list[Any]:
    if subcommand == "predict" and is_upstream:
        program = "import mmwin, sys; config, weights, images, out = sys.argv[1:]; "
        return [
            "-c",
            program + UPSTREAM_PREDICT_SCRIPTS[job.library],
            config,
            weights,
            images,
            output_directory,
        ]
    if subcommand == "predict":
        options = "--config", config, "--out-dir", output_directory, "--no-pictures"
        return ["-m", "mmwin", subcommand, weights, images, *options]
    arguments = [config, *[weights] * (subcommand == "test"), "--work-dir", output_directory]
    if is_upstream:
        package = Path(find_spec(job.library).origin).parent
        return ["-c", UPSTREAM_TOOL_SCRIPT, package / ".mim/tools" / f"{subcommand}.py", *arguments]
    return [ROOT / "tools" / f"{subcommand}.py", *arguments]


def _run_python(arguments: list[Any], log: Path) -> tuple[float, int]:
    """Run Python. Return the elapsed seconds and the peak resident MiB of its largest process."""
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    start = time.perf_counter()
    with log.open("w") as output:
        # Use a new, small parent process, because a child inherits its parent's peak memory.
        process = subprocess.run(
            [sys.executable, "-c", PEAK_MEMORY_SCRIPT, sys.executable, *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": paths},
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    seconds, text = time.perf_counter() - start, log.read_text()
    if process.returncode:
        raise RuntimeError(f"A command failed:\n{text[-3000:]}")
    return seconds, int(text.split()[-1]) // 1024

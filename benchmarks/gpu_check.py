"""Check mmwin on a GPU: parity, the tools' speed, a kernel profile, AMP training and resuming.

It needs no network or data, and rewrites one JSON file after every check. On a CPU, `--dry-run`
runs the same checks on tiny inputs, with the kernels in Triton's interpreter.
"""

import argparse
import itertools
import json
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest import mock

if "--dry-run" in sys.argv:
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported

import torch
from mmengine.optim import AmpOptimWrapper, OptimWrapper

import mmwin
from benchmarks import commands, measure, report
from benchmarks.device_parity import PARITY_CHECKS
from benchmarks.generated_data import write_generated_data
from benchmarks.jobs import BATCH_SIZE, JOBS, Job
from benchmarks.kernel_profile import save_kernel_profile
from benchmarks.suites import COCO_SIZE, CROP_SIZE, SUITES
from mmwin.engine import kernel_validation, launch, precision
from mmwin.models.compile import compile_blocks
from mmwin.ops import use_backend
from tests.utils import tiny_models
from tests.utils.block_cases import BLOCK_CASES
from tests.utils.workloads import FULL_MODEL_CONFIGS, Step, Workload

BACKENDS = ("sdpa", "triton")
TIMEOUT_SECONDS = 9 * 60  # the default for all checks together; it interrupts a running check
COMPILE_SECONDS = 150  # the time that must remain to start a check that compiles
COMMAND_SECONDS, SPEED_SECONDS = 90, 20  # likewise
PROFILE_SHAPES = {"Mask R-CNN": (2, *COCO_SIZE), "UperNet": (2, *CROP_SIZE)}
CheckResult = dict[str, Any]


class Check(NamedTuple):
    name: str
    run: Callable[[], CheckResult]
    required_seconds: float = 0
    """The check is skipped if less time remains. With 0, running out of time is a failure."""


def check_parity(name: str, backend: str, dtype: torch.dtype, device: torch.device) -> CheckResult:
    """Compare a block's output and gradients on `backend` with its modules in float64."""
    shape = (2, 50, 83) if device.type == "cuda" else (1, 3, 5)
    worst_tensor, error = kernel_validation.compute_max_error(
        BLOCK_CASES[name](), shape, backend, device, dtype
    )
    return {
        "passed": error < kernel_validation.TOLERANCES[dtype],
        "worst": worst_tensor,
        "relative error": error,
    }


def run_assertions(check: Callable[[torch.device], None], device: torch.device) -> CheckResult:
    check(device)
    return {"passed": True}


def check_kernel_validation(device: torch.device) -> CheckResult:
    """Run the kernel validation in a subprocess, as a first training run does."""
    if device.type == "cuda":
        benchmark = kernel_validation.build_benchmark(
            mmwin.SwinTransformer(), device, torch.bfloat16
        )
    else:
        tiny_model = mmwin.SwinTransformer(embed_dims=6, depths=(1,), out_indices=0)
        benchmark = kernel_validation.build_benchmark(tiny_model, device, torch.float32)
        benchmark = benchmark._replace(candidate="banded", input_shape=(1, 32, 32))
    result = kernel_validation.get_validation_result(benchmark, ignore_cache=True)
    return {"passed": result.is_valid, "table": [str(result)]}


def check_train_and_resume(device: torch.device) -> CheckResult:
    """Train, stop and resume the Runner under `--amp`, with its fused optimizer."""
    with TemporaryDirectory() as directory, use_backend("sdpa"):
        for iterations in (2, 4):
            cfg = tiny_models.build_denoiser_run_config(Path(directory), iterations)
            cfg.train_dataloader.pin_memory = device.type == "cuda"
            precision.use_mixed_precision(cfg)
            runner = launch.train(cfg)
    losses = runner.message_hub.get_scalar("train/loss").data[0].tolist()
    return {"passed": len(losses) == 4, "losses": losses}


def time_compiled_model(workload: Workload, device: torch.device) -> CheckResult:
    """Time the first and the later steps under `--compile`, with a new input size in each."""
    model = workload.build_implementations()["mmwin"]
    compile_blocks(model)
    step = Step(replace(workload, new_sizes=True), model, device)
    first, *later = (measure.time_call(step, device) for _ in range(11))
    line = f"first step {first:.0f} s, then {1e3 * min(later):.1f} to {1e3 * max(later):.1f} ms"
    return {"passed": True, "table": [line]}


def check_training(name: str, device: torch.device) -> CheckResult:
    """Train a shipped model on one batch. The loss must fall, and the backends must agree."""
    is_gpu = device.type == "cuda"
    workload = Workload(name, (2, 512, 512) if is_gpu else (2, 64, 64), train=True)
    losses = {}
    for backend in BACKENDS if is_gpu else BACKENDS[:1]:
        step = Step(workload, workload.build_implementations()["mmwin"], device)
        optimizer = torch.optim.AdamW(step.model.parameters(), lr=2e-5)
        wrapper = (
            AmpOptimWrapper(optimizer=optimizer, dtype="bfloat16")
            if is_gpu
            else OptimWrapper(optimizer)
        )
        losses[backend] = []
        with use_backend(backend):
            for _ in range(8 if is_gpu else 2):
                (loss,) = step.forward()
                wrapper.update_params(loss)
                losses[backend].append(loss.item())
    first_losses = [history[0] for history in losses.values()]
    passed = all(history[-1] < history[0] for history in losses.values()) and max(
        first_losses
    ) < 1.05 * min(first_losses)
    return {"passed": passed, "losses": losses}


def check_no_synchronization(family: str, backend: str, device: torch.device) -> CheckResult:
    """Run a forward pass at a new size, with GPU synchronization raising an error."""
    workload = Workload(family, (2, 250, 333), train=True)
    step = Step(workload, workload.build_implementations()["mmwin"], device)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with use_backend(backend):
            outputs = step.forward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return {"passed": all(bool(out.isfinite().all()) for out in outputs)}


def measure_speed(workload: Workload, device: torch.device, compile_baseline: bool) -> CheckResult:
    row = {"work": str(workload)}
    row |= measure.measure_timings(
        workload, device, 10 if device.type == "cuda" else 1, 0, compile_baseline
    )
    row["mib"] = measure.measure_memory(workload, device, list(row["ms"]))
    return {"passed": True, **row, "table": report.format_lines(row)}


def time_command(case: tuple[Job, str, bool], device: torch.device, directory: Path) -> CheckResult:
    """Time a tool of mmwin and the toolbox's, on the same Swin-T model, data and precision."""
    is_gpu = device.type == "cuda"
    size = commands.GPU_RUN_SIZE if is_gpu else commands.RunSize(2, 3, 1, is_tiny=True)
    if not (directory / "coco").exists():
        write_generated_data(directory, BATCH_SIZE * size.iteration_count)
    # Without a requested backend, training would first spend minutes validating the kernels.
    backend = os.environ.get("MMWIN_BACKEND", "sdpa" if is_gpu else "banded")
    with mock.patch.dict(os.environ, MMWIN_BACKEND=backend):
        backbones = {f"mmwin, {backend}": "swin"}
        row = commands.measure_command(*case, directory, directory, size, backbones)
    row["work"] = f"{case[0].name}: {case[1]}"
    return {"passed": True, **row, "table": [report.HEADERS["commands"], *report.format_lines(row)]}


def profile_training(name: str, device: torch.device, output_path: Path) -> CheckResult:
    """Save the kernel profile of a training step beside `output_path`."""
    shape = PROFILE_SHAPES[name] if device.type == "cuda" else (2, 64, 64)
    stem = output_path.with_name(f"{output_path.stem}-{FULL_MODEL_CONFIGS[name]}")
    table = save_kernel_profile(Workload(name, shape, train=True), device, stem)
    return {"passed": True, "table": [*table, f"Saved {stem}.txt and {stem}.trace.json.gz"]}


def _iter_parity_checks(backend: str, device: torch.device) -> Iterator[Check]:
    is_gpu = device.type == "cuda"
    for name in BLOCK_CASES if is_gpu else ["shifted window 7"]:
        dtypes = [torch.bfloat16 if is_gpu else torch.float16]
        # Each variant of the kernels takes seconds to compile, so most cases use one dtype.
        if is_gpu and (backend == "sdpa" or name == "shifted window 7"):
            dtypes = list(kernel_validation.TOLERANCES)
        for dtype in dtypes:
            run = partial(check_parity, name, backend, dtype, device)
            yield Check(f"parity: {name}, {backend}, {dtype}", run)


def _iter_job_checks(
    job: Job, device: torch.device, directory: Path, output_path: Path, required_seconds: float
) -> Iterator[Check]:
    for subcommand, amp in (("train", device.type == "cuda"), ("test", False)):
        run = partial(time_command, (job, subcommand, amp), device, directory)
        yield Check(f"command: {job.name} {subcommand}{' --amp' * amp}", run, required_seconds)
    run = partial(profile_training, job.name, device, output_path)
    yield Check(f"profile: {job.name}", run, required_seconds)


def iter_checks(device: torch.device, directory: Path, output_path: Path) -> Iterator[Check]:
    """Yield the checks, the most informative first. `directory` is for temporary files."""
    is_gpu, (detection_job, segmentation_job) = device.type == "cuda", JOBS
    yield from _iter_parity_checks("sdpa", device)
    for name, check in PARITY_CHECKS.items():
        yield Check(f"parity: {name}", partial(run_assertions, check, device))
    yield from _iter_job_checks(detection_job, device, directory, output_path, 0)
    yield Check("run: train and resume", partial(check_train_and_resume, device))
    yield from _iter_parity_checks("triton", device)
    yield Check("proof: Swin", partial(check_kernel_validation, device))
    for name in FULL_MODEL_CONFIGS:
        yield Check(f"training: {name}", partial(check_training, name, device))
    for family, backend in itertools.product(("Swin", "CSWin") if is_gpu else (), BACKENDS):
        run = partial(check_no_synchronization, family, backend, device)
        yield Check(f"no waiting: {family}, {backend}", run)
    yield from _iter_job_checks(segmentation_job, device, directory, output_path, COMMAND_SECONDS)
    workloads = SUITES["gpu"] if is_gpu else [replace(SUITES["gpu"][0], shape=(1, 32, 32))]
    for workload in workloads:
        run = partial(measure_speed, workload, device, False)
        yield Check(f"speed: {workload}", run, SPEED_SECONDS)
    compiled_workloads = [workload for workload in workloads if workload.compile_baseline]
    for workload in compiled_workloads:
        run = partial(time_compiled_model, workload, device)
        yield Check(f"--compile: {workload}", run, COMPILE_SECONDS)
    for workload in compiled_workloads:
        run = partial(measure_speed, workload, device, True)
        yield Check(f"speed, compiled baseline: {workload}", run, COMPILE_SECONDS)


def _raise_timeout(*_: Any) -> None:
    raise TimeoutError("timed out")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--dry-run", action="store_true")
    parser.add_argument("--only", default="", help="a regular expression for the check names")
    parser.add_argument("--out", type=Path, default=Path("work_dirs/gpu-check.json"))
    parser.add_argument("--timeout", type=int, default=TIMEOUT_SECONDS, help="in seconds")
    args = parser.parse_args()
    if not args.dry_run and not torch.cuda.is_available():
        sys.exit("PyTorch detects no GPU. For a dry run on the CPU: make gpu-check ARGS=--dry-run")

    device, start = torch.device("cpu" if args.dry_run else "cuda"), time.monotonic()
    results: dict[str, CheckResult] = {}
    args.out.parent.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGALRM, _raise_timeout)
    signal.alarm(args.timeout)
    directory = TemporaryDirectory()  # It is removed at exit.
    for name, run_check, required_seconds in iter_checks(device, Path(directory.name), args.out):
        if not re.search(args.only, name):
            continue
        if time.monotonic() - start + required_seconds > args.timeout:
            result = {"passed": None if required_seconds else False, "error": "timed out"}
        else:
            try:
                result = run_check()
            except Exception:  # One run on a GPU should show every failure, not just the first.
                result = {"passed": False, "error": traceback.format_exc()}
        results[name] = result
        status = {True: "ok", False: "FAILED", None: "skipped"}[result["passed"]]
        details = result.get("table") or result.get("error", "").splitlines()[-1:]
        print(
            f"{time.monotonic() - start:4.0f} s  {status:7} {name}", *details, sep="\n", flush=True
        )
        text = json.dumps(
            {**measure.describe_environment(device), "steps": results},
            ensure_ascii=False,
            indent=1,
        )
        args.out.write_text(text + "\n", encoding="utf-8")
    sys.exit(any(result["passed"] is False for result in results.values()))


if __name__ == "__main__":
    main()

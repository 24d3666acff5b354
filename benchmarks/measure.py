"""Measure the time, memory and FLOPs of one workload, for every implementation."""

import copy
import math
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from typing import Any

import torch
from torch._dynamo.exc import TorchDynamoException
from torch.utils.flop_counter import FlopCounterMode

from mmwin.errors import get_first_line
from mmwin.experiments.timing import describe_hardware, time_call
from mmwin.ops import use_backend
from mmwin.ops.cpu.layers import linear
from tests.utils.step_memory import measure_step_memory
from tests.utils.workloads import FULL_MODEL_CONFIGS, Step, Workload

LONG_CALL_SECONDS = 2
COMPILE_WARMUP_COUNT = 2  # The second call may compile again, with dynamic shapes.


def describe_environment(device: torch.device) -> dict[str, Any]:
    """Return the device and the package versions that the measurements run on."""
    return {
        "device": describe_hardware(device),
        "python": platform.python_version(),
        **{package: version(package) for package in ("torch", "torchvision", "timm")},
    }


@cache
def measure_matmul_flops(device: torch.device, threads: int) -> float:
    """Return the FLOP/s of a large matrix multiplication: the faster of PyTorch's and mmwin's.

    `threads` is the current thread count. It only serves as the cache key.
    """
    size, dtype = (8192, torch.bfloat16) if device.type == "cuda" else (2048, torch.float32)
    x = torch.randn(size, size, device=device, dtype=dtype)
    with torch.no_grad():
        times = [
            time_call(lambda f=f: f(x, x), device) for f in (torch.mm, linear) for _ in range(8)
        ]
    return 2 * size**3 / min(times)


def create_flop_counter() -> FlopCounterMode:
    """Return PyTorch's FLOP counter, patched for the backward of depthwise convolutions.

    Unpatched, it counts them as dense convolutions.
    """

    def backward(grad: torch.Size, x: Any, weight: torch.Size, *rest: Any, **_: Any) -> int:
        transposed, output_mask = rest[4], rest[-1]
        position_count = math.prod(x if transposed else grad) // weight[0]
        return 2 * position_count * math.prod(weight) * sum(output_mask[:2])

    mapping = {torch.ops.aten.convolution_backward: backward}
    return FlopCounterMode(display=False, custom_mapping=mapping)


class TritonStep(Step):
    """A step on the Triton backend."""

    def __call__(self, *arguments: Any) -> None:
        with use_backend("triton"):
            super().__call__(*arguments)


def build_steps(workload: Workload, device: torch.device) -> dict[str, Step]:
    models = workload.build_implementations()
    steps = {name: Step(workload, model, device) for name, model in models.items()}
    if device.type == "cuda":
        steps["mmwin, triton"] = TritonStep(workload, models["mmwin"], device)
    return steps


@contextmanager
def use_threads(count: int | None) -> Iterator[None]:
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count or previous_count)
    yield
    torch.set_num_threads(previous_count)


def measure_timings(
    workload: Workload, device: torch.device, rounds: int, budget: float, compile_baseline: bool
) -> dict[str, Any]:
    """Time the implementations in turn, in ms: `rounds` times, or more within `budget` seconds."""
    steps = build_steps(workload, device)
    with use_threads(workload.threads):
        floor = count_flops(workload, steps["mmwin"].model) / measure_matmul_flops(
            device, torch.get_num_threads()
        )
        first_times = {name: time_call(step, device) for name, step in steps.items()}
        baselines = {name: first_times[name] for name in steps if not name.startswith("mmwin")}
        if workload.compile_baseline and compile_baseline:
            torch.compiler.reset()
            name = (
                "timm, fused attention"
                if "timm" in baselines
                else min(baselines, key=baselines.get)
            )
            compiled_step = Step(workload, torch.compile(steps[name].model), device)
            try:
                for _ in range(COMPILE_WARMUP_COUNT):
                    compiled_step()
                steps[f"{name}, compiled"] = compiled_step
            except TorchDynamoException as error:  # for example, without a C++ compiler
                print(f"torch.compile failed for {name} in {workload}: {get_first_line(error)}")

        # The first call is a warm-up, unless it was long. Then much slower baselines run only once.
        is_long = min(baselines.values()) > LONG_CALL_SECONDS and device.type == "cpu"
        times = {name: [first_times[name]] * (is_long and name in first_times) for name in steps}
        slow_baselines = [
            name
            for name in baselines
            if is_long and baselines[name] > 1.1 * min(baselines.values())
        ]
        elapsed = 0.0
        while len(times["mmwin"]) < rounds or (
            elapsed < budget * (not is_long) and len(times["mmwin"]) < 30
        ):
            for name in (name for name in steps if name not in slow_baselines):
                times[name].append(time_call(steps[name], device))
                elapsed += times[name][-1]
    ms = {name: [round(1e3 * value, 1) for value in values] for name, values in times.items()}
    return {"ms": ms, "floor_ms": round(1e3 * floor, 1)}


def count_flops(workload: Workload, model: torch.nn.Module) -> int:
    """Return the matmul and convolution FLOPs of mmwin's modules, without recomputation."""
    if workload.model in FULL_MODEL_CONFIGS:
        return 0
    model = copy.deepcopy(model)
    model.with_cp = False
    step = Step(workload, model, torch.device("meta"))
    with create_flop_counter() as counter:
        step()
    return counter.get_total_flops()


def measure_memory(workload: Workload, device: torch.device, names: list[str]) -> dict[str, int]:
    """Return the MiB beyond weights and input: the peak or, in training, saved for backward."""
    usage = {
        name: measure_step_memory(step)
        for name, step in build_steps(workload, device).items()
        if name in names
    }
    return {name: sizes.get("saved", sizes["peak"]) for name, sizes in usage.items()}

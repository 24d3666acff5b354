"""Measure the time and the peak memory of a function call on a device."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from mmwin.ops.autotune import get_cpu_name


def describe_hardware(device: torch.device) -> str:
    """Return the GPU's name, or the CPU's with the number of threads in use."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "cpu":
        thread_count = torch.get_num_threads()
        return f"{thread_count} core{'s' * (thread_count > 1)} of {get_cpu_name()}"
    return str(device)


def time_call(function: Callable[[], Any], device: torch.device) -> float:
    """Return the seconds that `function` takes, including queued GPU work."""
    synchronize = (
        (lambda: None) if device.type == "cpu" else getattr(torch, device.type).synchronize
    )
    synchronize()
    start = time.perf_counter()
    function()
    synchronize()
    return time.perf_counter() - start


def measure_allocation_peak(function: Callable[[], Any], device: torch.device) -> int | None:
    """Return the most bytes that PyTorch holds during `function`, beyond those held before it.

    Returns None on a device other than a CUDA GPU or the CPU.
    """
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        initial_bytes = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - initial_bytes
    if device.type != "cpu":
        return None
    profiler = profile(activities=[ProfilerActivity.CPU], profile_memory=True)
    with _discard_native_stderr(), profiler:  # Kineto logs each start and stop.
        function()
    sizes = (
        event.nbytes() for event in list_profiler_events(profiler) if event.name() == "[memory]"
    )
    return max(accumulate(sizes, initial=0))


def list_profiler_events(profiler: Any) -> list[Any]:
    """Return the events of a finished `torch.profiler.profile`, in chronological order."""

    def get_start_time(event: Any) -> int:
        return event.start_ns() if hasattr(event, "start_ns") else event.start_us()  # older PyTorch

    return sorted(profiler.profiler.kineto_results.events(), key=get_start_time)


@contextmanager
def _discard_native_stderr() -> Iterator[None]:
    """Point file descriptor 2, which C++ libraries write to, at the null device."""
    saved_descriptor = os.dup(2)
    try:
        with open(os.devnull, "w") as null_device:
            os.dup2(null_device.fileno(), 2)
        yield
    finally:
        os.dup2(saved_descriptor, 2)
        os.close(saved_descriptor)

"""Select among equivalent methods by benchmarking them once on this machine.

Selections are cached in one JSON file per device key. The methods round differently, so a run
records its selections and resumes with them. While PyTorch's deterministic algorithms are enabled,
nothing is benchmarked, stored selections are ignored, and PyTorch's default methods run.
"""

import hashlib
import json
import os
import platform
import re
import time
from bisect import insort
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import torch
import torch.nn.functional as F

from mmwin.errors import MmwinError
from mmwin.ops.cpu import matmul, winograd
from mmwin.utils.output_ownership import write_atomically

MIN_ROUNDS, MAX_ROUNDS = 3, 8  # Rounds beyond the minimum run only while timings are unstable.
# A candidate must take less than this fraction of the time of PyTorch's default.
BASELINE_TIME_RATIO = 0.93

_selections: dict[str, str] = {}


def is_enabled() -> bool:
    """Return whether autotuning is enabled. `randomness.deterministic=True` disables it."""
    return not torch.are_deterministic_algorithms_enabled()


def get_selection(key: str) -> str | None:
    """Return this process's selection for `key`, or None if there is none or autotuning is off."""
    return _selections.get(key) if is_enabled() else None


def get_selections() -> dict[str, str]:
    """Return all selections that this process has made or received through `set_selections`."""
    return dict(_selections) if is_enabled() else {}


def set_selections(selections: Mapping[str, str]) -> None:
    """Override this machine's cached selections, for example with those of a resumed run."""
    _selections.update(selections)


def select_matmul_library() -> str:
    """Return the faster library for float32 matrix multiplication: "mkl" or "onednn"."""

    def build_methods() -> dict[str, Callable[[], object]]:
        x, weight = _create_ones(2048, 384), _create_ones(1152, 384)
        uses_onednn = {"mkl": False, "onednn": True}
        return {
            name: partial(matmul.linear, x, weight, None, uses_onednn[name]) for name in uses_onednn
        }

    return (
        _select_method("matmul", build_methods) if is_enabled() and matmul.has_onednn() else "mkl"
    )


def select_convolution_method(channels: int, small_maps: bool) -> str:
    """Return the faster 3×3 convolution method for `channels`: "direct" or "winograd".

    The benchmark uses many small feature maps if `small_maps` is True, otherwise one large one.
    """

    def build_methods() -> dict[str, Callable[[], object]]:
        shape = (48, 14, 14) if small_maps else (1, 96, 96)
        x, weight = (
            _create_ones(*shape, channels).permute(0, 3, 1, 2),
            _create_ones(channels, channels, 3, 3),
        )
        return {
            "direct": partial(F.conv2d, x, weight, padding=1),
            "winograd": partial(
                winograd.convolve, x, weight, None, select_matmul_library() == "onednn"
            ),
        }

    if not is_enabled():
        return "direct"
    return _select_method(
        f"3x3, {channels} channels, {'small' if small_maps else 'large'} maps", build_methods
    )


def _select_method(key: str, build_methods: Callable[[], dict[str, Callable[[], object]]]) -> str:
    if key not in _selections:
        selection = load_cache(get_cpu_key()).get(key)
        if selection is None:
            selection, is_stable = _find_fastest_method(build_methods())
            if is_stable:
                save_cache(get_cpu_key(), {key: selection})
        _selections[key] = selection
    return _selections[key]


@torch.no_grad()
def _find_fastest_method(methods: dict[str, Callable[[], object]]) -> tuple[str, bool]:
    """Return the fastest method's name and whether the timings were stable.

    The first entry of `methods` is PyTorch's default.
    """
    durations: dict[str, list[float]] = {name: [] for name in methods}
    for round_count in range(1, MAX_ROUNDS + 1):
        for name, method in methods.items():
            start = time.perf_counter()
            method()
            insort(durations[name], time.perf_counter() - start)
        is_stable = round_count >= MIN_ROUNDS and all(t[1] < 1.1 * t[0] for t in durations.values())
        if is_stable:
            break
    durations[next(iter(durations))][0] *= BASELINE_TIME_RATIO
    return min(durations, key=lambda name: durations[name][0]), is_stable


def save_cache(device_key: str, selections: Mapping[str, str]) -> None:
    """Add `selections` to the cache file of `device_key`.

    Write errors are ignored; the next process then benchmarks again.
    """
    text = json.dumps({**load_cache(device_key), "machine": device_key, **selections}, indent=1)
    with (
        suppress(OSError, MmwinError),
        write_atomically(get_cache_path(device_key)) as temporary_path,
    ):
        temporary_path.write_text(text, encoding="utf-8")


def load_cache(device_key: str) -> dict[str, str]:
    """Return the cached selections of `device_key`; empty if the file is missing or corrupt."""
    try:
        return {k: str(v) for k, v in json.loads(get_cache_path(device_key).read_bytes()).items()}
    except (OSError, ValueError, AttributeError):
        return {}


def get_cache_path(device_key: str) -> Path:
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cache_directory = os.environ.get("MMWIN_CACHE") or Path(cache_home, "mmwin")
    return Path(cache_directory, f"{hashlib.sha256(device_key.encode()).hexdigest()[:16]}.json")


@cache
def get_cpu_name() -> str:
    """Return the CPU's name, with its family and model if /proc/cpuinfo lists them."""
    with suppress(OSError, KeyError):
        cpu_info = dict(re.findall(r"(.+?)\s*: (.+)", Path("/proc/cpuinfo").read_text()))
        return (
            f"{cpu_info['model name']} (family {cpu_info['cpu family']}, model {cpu_info['model']})"
        )
    return platform.processor() or platform.machine()


def get_cpu_key() -> str:
    """Return the cache key for this CPU, thread count and PyTorch version."""
    capability = torch.backends.cpu.get_cpu_capability()
    thread_count = torch.get_num_threads()
    return f"{get_cpu_name()}, {capability}, {thread_count} threads, torch {torch.__version__}"


def _create_ones(*shape: int) -> torch.Tensor:
    return torch.ones(shape, dtype=torch.float32, device="cpu")

"""Choose a dataloader's number of workers, and make their batches cheap to receive."""

import os
import shutil
from collections.abc import Callable
from functools import partial
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

import torch
from mmengine import Config
from torch.multiprocessing.reductions import reduce_tensor
from torch.utils.data import DataLoader

from mmwin.utils.device import DEFAULT_DEVICE
from mmwin.utils.process import count_usable_cores

MAX_GPU_WORKERS = {"train": 8, "val": 4, "test": 4}  # A larger count in a recipe is kept.
SHARED_MEMORY_PATH = Path("/dev/shm")  # Workers return their batches through it.
MIN_SHARED_MEMORY_BYTES = 2**31  # for each process. Docker's default is 64 MiB.
MAX_INLINE_TENSOR_BYTES = 2**16
INLINE_DTYPES = (torch.float32, torch.float64, torch.int64, torch.int32, torch.uint8, torch.bool)


def choose_worker_count(cfg: Config, split: str) -> int:
    """Return `num_workers` for the dataloader of `split`, when only a recipe has set it.

    On a GPU, workers get the cores that the process itself does not need, up to a limit. On a CPU
    they would compete with the model, so the recipe's count is only limited to the cores.
    """
    recipe_count = cfg[f"{split}_dataloader"].get("num_workers", 0)
    process_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # set by torchrun
    core_count = max(count_usable_cores() // process_count, 1)
    device_name = (cfg.get("env_cfg") or {}).get("device") or DEFAULT_DEVICE
    if recipe_count and device_name.startswith("cuda") and _has_shared_memory(process_count):
        recipe_count = max(recipe_count, min(core_count - 1, MAX_GPU_WORKERS[split]))
    return min(recipe_count, core_count)


def _has_shared_memory(process_count: int) -> bool:
    """Return whether more workers fit. False outside Linux, where workers also start slowly."""
    return (
        SHARED_MEMORY_PATH.is_dir()
        and shutil.disk_usage(SHARED_MEMORY_PATH).free >= process_count * MIN_SHARED_MEMORY_BYTES
    )


def inline_small_tensors(loader: DataLoader) -> None:
    """Make the workers of `loader` pickle small tensors, such as boxes and labels, by value.

    PyTorch passes every tensor as its own shared memory file, over a new socket connection, which
    costs the worker and the training process about a millisecond.
    """
    loader.worker_init_fn = partial(_initialize_worker, loader.worker_init_fn)


def _initialize_worker(initialize: Callable[[int], None] | None, worker_id: int) -> None:
    ForkingPickler.register(torch.Tensor, _reduce_tensor)
    if initialize is not None:
        initialize(worker_id)


def _reduce_tensor(tensor: torch.Tensor) -> tuple[Any, ...]:
    if (
        tensor.is_cpu
        and tensor.layout == torch.strided
        and tensor.dtype in INLINE_DTYPES
        and not (tensor.is_nested or tensor.requires_grad or tensor.is_shared())
        and 0 < tensor.numel() * tensor.element_size() <= MAX_INLINE_TENSOR_BYTES
    ):
        return torch.tensor, (tensor.numpy(force=True),)
    return reduce_tensor(tensor)

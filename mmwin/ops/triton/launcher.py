"""Check where the Triton kernels can run, and launch them."""

from collections.abc import Sequence
from typing import Any

import torch
import triton

from mmwin.ops.backend import supports_bfloat16
from mmwin.ops.fused.fallback import FallbackReason

IS_INTERPRETED = triton.knobs.runtime.interpret
TARGET_PROGRAM_COUNT = 512  # for kernels that write partial sums: several per multiprocessor
NUM_WARPS, NUM_STAGES = 4, 2


def get_unsupported_reason(device: torch.device, dtype: torch.dtype) -> FallbackReason | None:
    """Return why the kernels do not support `device` or `dtype`, or None if they do."""
    if dtype not in (torch.float16, torch.bfloat16, torch.float32):
        return FallbackReason(f"they do not support {dtype}")
    if IS_INTERPRETED:
        if dtype == torch.bfloat16:
            return FallbackReason("Triton's interpreter computes bfloat16 incorrectly")
        return None
    if device.type != "cuda" or torch.version.hip or not supports_bfloat16(device):
        return FallbackReason("they require an NVIDIA GPU, Ampere or later")
    return None


def launch_kernel(kernel: Any, grid: Sequence[int], *arguments: Any) -> None:
    """Launch `kernel` on the device of its first argument."""
    with torch.cuda.device_of(arguments[0]):
        kernel[tuple(grid)](*arguments, num_warps=NUM_WARPS, num_stages=NUM_STAGES)

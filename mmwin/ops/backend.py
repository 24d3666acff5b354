"""The requested backend, and queries of PyTorch's tracing and autocast state."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from mmwin.errors import InvalidArgumentError

BACKENDS = ("auto", "reference", "banded", "sdpa", "triton")
_backend_override: str | None = None


def get_requested_backend() -> str:
    """Return the backend of the innermost `use_backend`, else of `MMWIN_BACKEND`, else "auto"."""
    return _backend_override or _validate_backend_name(os.environ.get("MMWIN_BACKEND") or "auto")


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Select the backend `name`, one of `BACKENDS`, in this context. Overrides `MMWIN_BACKEND`."""
    global _backend_override
    previous, _backend_override = _backend_override, _validate_backend_name(name)
    try:
        yield
    finally:
        _backend_override = previous


def _validate_backend_name(name: str) -> str:
    if name not in BACKENDS:
        raise InvalidArgumentError(
            f"Unknown backend {name!r}. "
            f"Set MMWIN_BACKEND, or `name` of use_backend, to one of {', '.join(BACKENDS)}."
        )
    return name


is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


def is_tracing() -> bool:
    """Return whether a graph is being traced or transformed.

    If so, callers must not cache tensors or read their values.
    """
    return is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active()


def is_dispatch_mode_active() -> bool:
    """Return whether a dispatch mode, such as a FLOP counter or fake tensor mode, is active."""
    return torch._C._len_torch_dispatch_stack() > 0


def get_autocast_dtype(device: torch.device) -> torch.dtype | None:
    """Return the autocast dtype for `device`, or None if autocast is disabled."""
    if hasattr(torch, "get_autocast_dtype"):
        enabled = torch.is_autocast_enabled(device.type)
        return torch.get_autocast_dtype(device.type) if enabled else None
    if device.type == "cpu":  # before PyTorch 2.4
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None


def supports_bfloat16(device: torch.device | None = None) -> bool:
    """Return whether the CUDA `device`, by default the current one, is Ampere or later."""
    return torch.cuda.get_device_capability(device) >= (8, 0)

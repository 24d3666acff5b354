"""Select, validate and describe PyTorch devices."""

import torch
from mmengine.device import get_device

from mmwin.errors import InvalidArgumentError, get_first_line

# MPS lacks operators that the heads need, so it is used only on request.
DEFAULT_DEVICE = "cpu" if get_device() == "mps" else get_device()


def validate_device(name: str | torch.device) -> torch.device:
    """Return the device `name` after a test computation on it, or raise if that fails."""
    try:
        device = torch.device(name)
        torch.ones(1, device=device).add_(1).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = get_first_line(error)
        raise InvalidArgumentError(
            f"Cannot use the device {str(name)!r}: {reason}. "
            "Try `device` cpu, or run `mmwin doctor`."
        ) from error
    return device


def describe_device(device: torch.device) -> str:
    """Return the name of `device` with its GPU model or thread count, for a log."""
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return f"cpu (threads: {torch.get_num_threads()})" if device.type == "cpu" else str(device)


def upload_tensor(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy `tensor` to `device`. The host does not wait for a CUDA device's queued kernels.

    That requires pinned memory. Other copies block: on MPS, `non_blocking` can read freed memory.
    """
    if device.type == "cuda" and tensor.is_cpu:
        # An expanded tensor has overlapping elements, which `pin_memory` cannot copy.
        tensor = tensor.contiguous() if 0 in tensor.stride() else tensor
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)

"""Clamp huggingface_hub's timeouts: above 24 days, as set to disable them, connecting fails."""

from types import ModuleType

MAX_TIMEOUT_SECONDS = 2**31 // 1000  # The system call takes milliseconds as a 32-bit integer.


def apply_patch(constants: ModuleType) -> None:
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        if getattr(constants, name, 0) > MAX_TIMEOUT_SECONDS:
            setattr(constants, name, MAX_TIMEOUT_SECONDS)

"""Configure the C allocator to avoid page faults on large tensors."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # parameters of glibc's `mallopt`


def reuse_freed_memory() -> None:
    """Make glibc retain freed memory for reuse, unless the user has configured malloc.

    By default glibc returns each large block to the kernel, which must then zero every page again.
    This affects the whole process, so only mmwin's CLI commands call it.
    """
    is_tuned = any(
        name.startswith(("MALLOC_MMAP", "MALLOC_TRIM", "GLIBC_TUN")) for name in os.environ
    )
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)

"""Process-wide state: CPU affinity, the SIGTERM handler and warning filters."""

import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


def count_usable_cores() -> int:
    """Count the cores that this process may use: on a cluster, fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def handle_sigterm(handler: "signal._HANDLER") -> Iterator[None]:
    """Install `handler` for SIGTERM within the context, if this is the main thread."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Suppress warnings, and log records below ERROR, within the context."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(previous_level)

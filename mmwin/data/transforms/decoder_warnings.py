"""Add the file's name to the warnings that libjpeg prints for a damaged image."""

import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif")
DAMAGE_PREFIXES = (b"Corrupt JPEG data", b"Premature end of JPEG")
STDERR_DESCRIPTOR = 2


@contextmanager
def name_decoder_warnings(path: Path) -> Iterator[None]:
    """Capture libjpeg's warnings while the JPEG `path` is decoded, and print them with its name.

    libjpeg fills in what it cannot decode, and reports that only on file descriptor 2. All threads
    share that descriptor, so only the main thread redirects it, and other output is passed on.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if path.suffix.lower() not in JPEG_SUFFIXES or not is_main_thread or not sys.stderr:
        yield
        return
    with tempfile.TemporaryFile() as captured:
        original = os.dup(STDERR_DESCRIPTOR)
        try:
            os.dup2(captured.fileno(), STDERR_DESCRIPTOR)
            yield
        finally:
            os.dup2(original, STDERR_DESCRIPTOR)
            os.close(original)
            captured.seek(0)
            for line in captured:
                if line.startswith(DAMAGE_PREFIXES):
                    _print_warning_once(path, line.decode(errors="replace").strip())
                else:
                    os.write(STDERR_DESCRIPTOR, line)


@cache
def _print_warning_once(path: Path, warning: str) -> None:
    print(f"{path} is damaged, and is used as far as it decodes. {warning}.", file=sys.stderr)

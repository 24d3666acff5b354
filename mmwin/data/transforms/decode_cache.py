"""Decode each image and mask once, so that a crop's cost does not depend on the image's area."""

import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from mmwin.data.inspection.image_header import compute_digest
from mmwin.utils.output_ownership import write_atomically

Transform = Callable[[dict[str, Any]], Any]
#: The field that each cacheable transform loads. Subclasses may be random, and are not cached.
LOADED_FIELDS = {"CheckedImageLoader": "img", "LoadImage": "img", "LoadMask": "gt_seg_map"}


def insert_decode_cache(transforms: list[Transform]) -> None:
    """Wrap the image and mask loaders in `transforms`. Their files are deleted on exit."""
    for index, transform in enumerate(transforms):
        if field := LOADED_FIELDS.get(type(transform).__name__):
            transforms[index] = CachedLoader(transform, field)


class CachedLoader:
    """Stores the array that `loader` puts in `field` in a temporary file, and memory-maps it later.

    Dataloader workers share the files. Half of the file system's free space is left unused.
    """

    def __init__(self, loader: Transform, field: str) -> None:
        self.loader, self.field = loader, field
        self.directory = Path(tempfile.mkdtemp(prefix="mmwin-decoded-"))
        weakref.finalize(self, _remove_directory, self.directory, os.getpid())
        self.min_free_bytes = shutil.disk_usage(self.directory).free // 2

    def __call__(self, results: dict[str, Any]) -> dict[str, Any] | None:
        key = compute_digest(os.fsencode(f"{results.get('sample_idx')} {results['img_path']}"))
        file = self.directory / f"{key}.npy"
        try:  # Copy-on-write, because some transforms edit their input.
            array = np.asarray(np.load(file, mmap_mode="c"))
        except OSError:
            loaded = self.loader(results)
            if loaded is not None and self.field in loaded:
                self._store_array(file, loaded[self.field])
            return loaded
        if self.field == "img":
            return results | dict(img=array, img_shape=array.shape[:2], ori_shape=array.shape[:2])
        return results | {self.field: array, "seg_fields": [self.field]}

    def _store_array(self, file: Path, array: np.ndarray) -> None:
        with suppress(OSError):
            if shutil.disk_usage(self.directory).free - array.nbytes > self.min_free_bytes:
                with write_atomically(file) as temporary_file:  # Workers may race.
                    np.save(temporary_file, array)
                return
        with suppress(OSError):  # Only the first worker to create the marker prints.
            (self.directory / "full").mkdir()
            print(
                f"{self.directory.parent} has no space for more decoded images, so the others are "
                "decoded for each crop. Set TMPDIR to a directory on a larger disk.",
                file=sys.stderr,
            )


def _remove_directory(directory: Path, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # A forked worker inherits the finalizer.
        shutil.rmtree(directory, ignore_errors=True)

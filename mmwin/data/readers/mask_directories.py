"""Choose between the copies of a dataset's masks in `masks` and in a sibling directory."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from mmwin.data.readers.masks import inspect_mask, read_mask_values
from mmwin.errors import MmwinError

MASK_DIRECTORY_NAMES = {"mask", "masks"}
ALTERNATIVE_DIRECTORY_NAMES = {"annotation", "annotations", "label", "labels", "gt"}
ROLE_WORD_PATTERN = re.compile(r"masks?|annotations?|labels?|gt|[\W_]")
#: The number of files that are compared with their masks.
MAX_COMPARED_FILES = 16


def remove_mask_copies(images: Iterable[Path]) -> list[Path]:
    """Remove the files that repeat or visualize a mask. Raise if they hold other labels."""
    images = list(images)
    mask_by_key = {key: file for file in images if (key := _get_key(file, MASK_DIRECTORY_NAMES))}
    if not mask_by_key:
        return images
    mask_by_copy = {
        file: mask
        for file in images
        if (mask := mask_by_key.get(_get_key(file, ALTERNATIVE_DIRECTORY_NAMES))) and mask != file
    }
    pairs = list(mask_by_copy.items())
    for file, mask in pairs[:: 1 + len(pairs) // MAX_COMPARED_FILES]:
        if _has_other_regions(file, mask):
            raise MmwinError(
                f"{mask} and {file} are different masks of one image. Keep one of the two "
                "directories, and move the other out of the dataset."
            )
    return [file for file in images if file not in mask_by_copy]


def _get_key(file: Path, directory_names: set[str]) -> tuple[str, ...]:
    """Return the path of `file` without its role, or () if it is in none of `directory_names`."""
    names = file.parts[:-1]
    for index in reversed(range(len(names))):
        if names[index].lower() in directory_names:
            stem = ROLE_WORD_PATTERN.sub(" ", file.stem.lower()).strip()
            return *names[:index], "", *names[index + 1 :], stem
    return ()


def _has_other_regions(file: Path, mask: Path) -> bool:
    """Return whether `file` is a label mask that partitions the image unlike `mask`."""
    try:
        info = inspect_mask(file)
    except MmwinError:  # A JPEG or an overlay on the image.
        return False
    values, mask_info = read_mask_values(file, info.has_colors()), inspect_mask(mask)
    mask_values = read_mask_values(mask, mask_info.has_colors())
    if values.shape != mask_values.shape:
        return True
    pair_count = len(np.unique(values.astype(np.int64) << 24 | mask_values))
    return not pair_count == len(info.entries) == len(mask_info.entries)

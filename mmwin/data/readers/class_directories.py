"""Read one image directory per class. Split directories may be above, below or absent."""

from collections import defaultdict
from pathlib import Path

from mmwin.data.inspection.directory import (
    NO_SPLIT,
    SPLIT_WORDS,
    DatasetDirectory,
    infer_split,
    normalize_unicode,
    tokenize_name,
)
from mmwin.data.inspection.pairing import IMAGE_WORDS

#: (image, class name) pairs. The name is None for an unlabeled image.
LabeledImages = list[tuple[Path, str | None]]
DirectoryNames = tuple[str, ...]
#: The words allowed in a split directory's name, as in `training_set`.
SPLIT_DIRECTORY_WORDS = {*SPLIT_WORDS, *IMAGE_WORDS, "set", "data", "dataset", "split"}


def read_class_directories(directory: DatasetDirectory) -> dict[str, LabeledImages]:
    """Return the labeled images of each split."""
    images_by_directory = defaultdict(list)
    for file in directory.images:
        images_by_directory[directory.get_parent_names(file)].append(file)
    level = _find_split_level(set(images_by_directory))
    directories_by_split: dict[str, dict[DirectoryNames, list[Path]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for names, images in images_by_directory.items():
        if level is None and names:
            directories_by_split[NO_SPLIT][names] += images
        elif level is not None and (split := infer_split(*names[level : level + 1])):
            directories_by_split[split][names[:level] + names[level + 1 :]] += images

    images_by_split = {
        split: _label_images(images_by_directory, split)
        for split, images_by_directory in directories_by_split.items()
    }
    classes = {name.lower() for images in images_by_split.values() for _, name in images if name}
    return (
        {}
        if classes & IMAGE_WORDS and classes & {"masks", "labels", "annotations"}
        else images_by_split
    )


def _find_split_level(paths: set[DirectoryNames]) -> int | None:
    """Return the depth of the split directories. Next to `cat` and `car`, `train` is a class."""
    for level in range(2):
        names = {path[level] for path in paths if len(path) > level}
        split_names = {name for name in names if infer_split(name)}
        exact_splits = {
            infer_split(name)
            for name in split_names
            if SPLIT_DIRECTORY_WORDS.issuperset(tokenize_name(name))
        }
        if len(exact_splits) > 1 or (
            split_names and names == split_names and (exact_splits or level == 0)
        ):
            return level
        if level == 0 and any(len(path) > 1 and path[0] in split_names for path in paths):
            child_names = {path[1] for path in paths if len(path) > 1}
            if not all(map(infer_split, child_names)) or split_names == names:
                return level
    return None


def _label_images(
    images_by_directory: dict[DirectoryNames, list[Path]], split: str
) -> LabeledImages:
    """Label images by directory, skipping a redundant level as in `train/train/cat`."""
    top_names = {"".join(names[:1]) for names in images_by_directory}
    only_name = top_names.pop() if len(top_names) == 1 else ""
    level = int(
        bool(split) and (infer_split(only_name) == split or only_name.lower() in IMAGE_WORDS)
    )
    return [
        (file, normalize_unicode(names[level]) if len(names) > level else None)
        for names, files in images_by_directory.items()
        for file in files
    ]

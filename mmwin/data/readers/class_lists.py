"""Read lists such as `meta/train.txt`, with an image and optionally a class index on each line."""

import re
from collections import defaultdict
from pathlib import Path

from mmwin.data.inspection.directory import DatasetDirectory, infer_split, strip_image_extension
from mmwin.data.inspection.path_resolver import ImagePathResolver, find_split_list_files
from mmwin.data.inspection.summary import DatasetSummary
from mmwin.data.readers.annotations import normalize_class_name
from mmwin.data.readers.class_directories import LabeledImages, read_class_directories
from mmwin.errors import MmwinError, format_items

INDEXED_LINE_PATTERN = re.compile(r"(.*\S)\s+([0-9]{1,9})")
CLASS_LIST_FILES = ("classes.txt", "class_names.txt", "labels.txt")


def read_class_lists(summary: DatasetSummary) -> dict[str, LabeledImages]:
    """Return the labeled images of each split, or {} if no list names an image.

    A split without a list is read from its class directories.
    """
    directory = summary.directory
    files = [file for file in find_split_list_files(directory) if infer_split(file.stem)]
    if not files:
        return {}
    resolver = ImagePathResolver(directory)
    indices_by_split: dict[str, dict[Path, int | None]] = defaultdict(dict)
    for file in files:
        split = infer_split(file.stem)
        lines = filter(None, map(str.strip, directory.read_text(file).splitlines()))
        entries = [_parse_line(line, resolver) for line in lines]
        if not any(resolver.has_image(name) for name, _ in entries):
            continue
        images = resolver.resolve_paths([name for name, _ in entries], file, split)
        for image, (name, index) in zip(images, entries, strict=True):
            if isinstance(image, str):
                summary.drop(split, image, "the image file is missing")
            elif indices_by_split[split].setdefault(image, index) != index:
                raise MmwinError(f"{file} gives {name} two class indices. Keep one.")
    if not indices_by_split:
        return {}

    images_by_split = read_class_directories(directory)
    class_by_image = {image: name for images in images_by_split.values() for image, name in images}
    directory_classes = sorted(filter(None, set(class_by_image.values())))
    if len(directory_classes) < 2:  # A single directory, such as `images`, is not a class.
        images_by_split, class_by_image, directory_classes = {}, {}, []
    pairs = {
        (index, class_by_image.get(image))
        for indices in indices_by_split.values()
        for image, index in indices.items()
        if index is not None
    }
    has_unlisted_split = bool(images_by_split.keys() - indices_by_split.keys() - {""})
    names = _name_indices(directory, pairs, directory_classes if has_unlisted_split else [])
    return {split: images for split, images in images_by_split.items() if split} | {
        split: [
            (image, class_by_image.get(image) if index is None else names[index])
            for image, index in indices.items()
        ]
        for split, indices in indices_by_split.items()
    }


def _parse_line(line: str, resolver: ImagePathResolver) -> tuple[str, int | None]:
    """Return the image name and the class index. The name may itself end in a number."""
    match = INDEXED_LINE_PATTERN.fullmatch(line)
    if not match or (strip_image_extension(match[1]) == match[1] and resolver.has_image(line)):
        return line, None
    return match[1], int(match[2])


def _name_indices(
    directory: DatasetDirectory, pairs: set[tuple[int, str | None]], directory_classes: list[str]
) -> dict[int, str]:
    """Return the class name of each index.

    Args:
        directory: The dataset, which may have a file of class names.
        pairs: Each distinct (class index, class directory or None) of the listed images.
        directory_classes: The sorted classes of the splits without a list.
    """
    indices = {index for index, _ in pairs}
    named_pairs = {(index, name) for index, name in pairs if name}
    names = dict(named_pairs)
    if names.keys() == indices and len(named_pairs) == len(names) == len(set(names.values())):
        return names
    files = [file for file in directory.find_files(".txt") if file.name.lower() in CLASS_LIST_FILES]
    class_lists = {
        tuple(map(normalize_class_name, directory.read_text(file).rstrip().splitlines()))
        for file in files
    }
    if len(class_lists) > 1:
        raise MmwinError(f"{format_items(files)} list different classes. Keep one.")
    classes = class_lists.pop() if class_lists else directory_classes
    if not classes:
        return {index: str(index) for index in indices}
    if max(indices) >= len(classes):
        raise MmwinError(
            f"{directory.root}: a list has the class index {max(indices)}, but indices start at 0, "
            f"and the classes are {format_items(classes, 8)}. Fix the index, or add the class."
        )
    return dict(enumerate(classes))

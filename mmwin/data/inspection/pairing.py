"""Pair each image with its mask, target image or label file, by name."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np

from mmwin.data.inspection.directory import (
    SPLIT_WORDS,
    normalize_unicode,
    split_compound_words,
    strip_image_extension,
    tokenize_name,
)
from mmwin.data.inspection.path_resolver import SplitLists
from mmwin.data.inspection.summary import DatasetSummary
from mmwin.errors import format_items
from mmwin.images import ImageError, read_image
from mmwin.utils.fileio import FilePairs, pair_files

IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages", "leftimg", "input", "inputs"}
LABEL_WORDS = {
    *("mask", "masks", "label", "labels", "ann", "annot", "annotation", "annotations"),
    *("gt", "groundtruth", "target", "targets", "segmentationclass", "gtfine", "labeledapproved"),
}
#: The suffixes that Cityscapes and CamVid append to the common name of an image and its mask.
NAME_SUFFIX_PATTERN = re.compile(r"_(leftImg8bit|gtFine_[A-Za-z]+|[LP])$")
#: The most distinct channel values in a file that only its extension marks as a mask.
MAX_MASK_LEVELS = 32
#: A field of `InputTargetFiles`, or "" if the path does not indicate one.
FileRole = Literal["inputs", "targets", ""]


@dataclass
class InputTargetFiles:
    """The model's input files and target files of one split."""

    inputs: list[Path] = field(default_factory=list)
    targets: list[Path] = field(default_factory=list)


def normalize_stem(file: Path) -> str:
    """Return the name that `a.jpg`, `a.jpg.jpg`, `a.txt` and `a.jpg.txt` share."""
    return normalize_unicode(strip_image_extension(file.stem))


def _infer_roles_from_extensions(images: Iterable[Path]) -> dict[Path, FileRole]:
    """Return the roles of images and masks that differ only by extension, or {} if they do not.

    The masks are the side with few distinct values, if exactly one side has few.
    """
    files_by_stem = defaultdict(list)
    for file in images:
        files_by_stem[file.with_suffix("")].append(file)
    pairs = [files for files in files_by_stem.values() if len(files) == 2]
    if 2 * len(pairs) <= len(files_by_stem):
        return {}
    mask_suffixes: set[str] = set()
    for pair in pairs[:: 1 + len(pairs) // 4]:
        with suppress(ImageError):
            masks = [file for file in pair if _has_few_values(file)]
            mask_suffixes.update(file.suffix.lower() for file in masks if len(masks) == 1)
    if len(mask_suffixes) != 1:
        return {}
    return {
        file: "targets" if file.suffix.lower() in mask_suffixes else "inputs"
        for files in files_by_stem.values()
        for file in files
    }


def _has_few_values(file: Path) -> bool:
    pixels = read_image(file)
    return len(np.unique(pixels[:: 1 + len(pixels) // 64])) <= MAX_MASK_LEVELS


class FilePairer:
    """Pairs files by name across directories such as `images` and `masks`, or `a` with `a_mask`.

    Args:
        summary: The inspection, which receives notes and dropped files.
        input_words: The words that mark a directory or file name as an input.
        target_words: The words that mark it as a target.
    """

    def __init__(
        self,
        summary: DatasetSummary,
        input_words: set[str] = IMAGE_WORDS,
        target_words: set[str] = LABEL_WORDS,
    ) -> None:
        self.summary, self.directory = summary, summary.directory
        self.input_words, self.target_words = input_words, target_words
        self._reserved_words = {*input_words, *target_words, *SPLIT_WORDS}
        self._get_directory_key = cache(
            lambda parent_names: tuple(filter(None, map(self._strip_reserved_words, parent_names)))
        )
        self._get_directory_role = cache(
            lambda parent_names: self._infer_role(reversed(parent_names))
        )

    def get_role(self, file: Path) -> FileRole:
        """Return the role of `file`, from the nearest parent directory whose name indicates one."""
        return self._get_directory_role(self.directory.get_parent_names(file))

    def group_by_split(self, images: Iterable[Path]) -> dict[str, InputTargetFiles]:
        """Group `images` by split and role."""
        role_by_file = {file: self.get_role(file) for file in images}
        if "targets" not in role_by_file.values():
            role_by_file = {
                file: self._infer_role([file.stem]) or role for file, role in role_by_file.items()
            }
        if "targets" not in role_by_file.values() and self.target_words == LABEL_WORDS:
            role_by_file |= _infer_roles_from_extensions(role_by_file)

        split_lists = SplitLists.from_directory(self.directory, "Segmentation")
        files_by_split: dict[str, InputTargetFiles] = defaultdict(InputTargetFiles)
        unassigned_files: dict[str, list[Path]] = defaultdict(list)
        for file, role in role_by_file.items():
            # Split lists name images, so a mask is looked up by the stem that it shares with one.
            image_path = (
                file.with_stem(NAME_SUFFIX_PATTERN.sub("", file.stem) or "_")
                if split_lists.lines
                else file
            )
            for split in max(
                split_lists.get_image_splits(file),
                split_lists.get_image_splits(image_path),
                key=any,
            ):
                (getattr(files_by_split[split], role) if role else unassigned_files[split]).append(
                    file
                )
        for split, files in unassigned_files.items():
            if files_by_split[split].inputs:
                names = [*map(self.directory.get_relative_path, files)]
                self.summary.notes.append(
                    f"Skipped, neither input nor label: {format_items(names)}."
                )
            else:
                files_by_split[split].inputs = files
        return dict(files_by_split)

    def pair_split(
        self, split: str, split_files: InputTargetFiles, target_noun: str
    ) -> list[tuple[Path, Path]]:
        """Return the (input, target) pairs of `split`, and drop the unmatched files.

        `target_noun`, such as "mask", names the target in the drop reason.
        """
        pairs = self.match_files(split_files.inputs, split_files.targets)
        for side, files, missing_noun in [
            (0, pairs.unmatched_inputs, target_noun),
            (1, pairs.unmatched_targets, "input image"),
        ]:
            for file in self._skip_variants(files, [pair[side] for pair in pairs.matched]):
                self.summary.drop(split, file, f"there is no {missing_noun} of the same name")
        return pairs.matched

    def match_files(self, inputs: list[Path], targets: list[Path]) -> FilePairs:
        """Pair the files by the strictest key that matches any, and the rest ignoring case."""
        for get_key in (
            self._get_exact_key,
            self._get_stripped_key,
            self._get_flat_key,
            normalize_stem,
        ):
            if (pairs := pair_files(inputs, targets, get_key)).matched:
                break
        if not (pairs.unmatched_inputs and pairs.unmatched_targets):
            return pairs
        rest = pair_files(
            pairs.unmatched_inputs,
            pairs.unmatched_targets,
            lambda file: str(get_key(file)).casefold(),
        )
        return rest._replace(matched=pairs.matched + rest.matched)

    def _skip_variants(self, unmatched_files: list[Path], matched_files: list[Path]) -> list[Path]:
        """Remove and note the files of a variant directory, such as `blur_gamma` beside `blur`."""
        if not unmatched_files:
            return []

        def get_key(file: Path) -> tuple[str, ...]:
            names = self.directory.get_parent_names(file)
            return *("" if self._get_directory_role((name,)) else name for name in names), file.stem

        matched_directories = {file.parent for file in matched_files}
        matched_by_key = {get_key(file): file for file in matched_files}
        original_by_variant = {
            file: original
            for file in unmatched_files
            if file.parent not in matched_directories
            and (original := matched_by_key.get(get_key(file)))
        }
        if original_by_variant:
            variant_name, original_name = map(
                self.directory.get_relative_path, next(iter(original_by_variant.items()))
            )
            self.summary.notes.append(
                f"Skipped {len(original_by_variant):,} variants of other files, such as "
                f"{variant_name} of {original_name}. To use them instead, swap the names of the "
                "directories."
            )
        return [file for file in unmatched_files if file not in original_by_variant]

    def _infer_role(self, names: Iterable[str]) -> FileRole:
        for words in map(tokenize_name, names):
            if self.target_words.intersection(words):
                return "targets"
            if self.input_words.intersection(words):
                return "inputs"
        return ""

    def _get_exact_key(self, file: Path) -> tuple[object, ...]:
        parent_names = self._get_directory_key(self.directory.get_parent_names(file))
        return self.directory.get_split(file), parent_names, normalize_stem(file)

    def _get_stripped_key(self, file: Path) -> tuple[object, ...]:
        return *self._get_exact_key(file)[:-1], self._strip_reserved_words(file.stem)

    def _get_flat_key(self, file: Path) -> tuple[object, ...]:
        return self.directory.get_split(file), self._strip_reserved_words(file.stem)

    def _strip_reserved_words(self, name: str) -> str:
        """Return `name` without the words that indicate a role or a split."""
        name = split_compound_words(NAME_SUFFIX_PATTERN.sub("", normalize_unicode(name))).replace(
            "leftimg8bit", ""
        )
        return " ".join(
            token
            for token in re.findall(r"[^\W\d_]+|\d+", name)
            if token not in self._reserved_words
        )

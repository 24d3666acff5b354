"""Resolve the image paths in annotation files, which may come from another machine."""

import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from mmwin.data.inspection.directory import (
    NO_SPLIT,
    SPLIT_WORDS,
    DatasetDirectory,
    get_path_suffixes,
    infer_split,
    strip_image_extension,
    tokenize_name,
)
from mmwin.errors import MmwinError, format_items


def find_split_list_files(directory: DatasetDirectory) -> list[Path]:
    """Return the text files that are named for a split, such as `train.txt`."""
    list_names = {*SPLIT_WORDS, "trainval"}
    return [
        file
        for file in directory.find_files(".txt")
        if " ".join(tokenize_name(file.stem)).removeprefix("autosplit ") in list_names
    ]


class SplitLists:
    """Splits defined by text files with one image per line, as in Pascal VOC and Darknet."""

    def __init__(self, directory: DatasetDirectory, list_files: Iterable[tuple[Path, str]]) -> None:
        """`list_files` holds (file, split). Files with no split, like `trainval`, rank last."""
        self.directory = directory
        self.splits_by_suffix: dict[str, set[str]] = defaultdict(set)
        self.lines: set[str] = set()
        for file, split in sorted(list_files, key=lambda entry: not entry[1]):
            for line in filter(None, map(str.strip, directory.read_text(file).splitlines())):
                suffixes = get_path_suffixes(strip_image_extension(line))
                if split or suffixes[0] not in self.lines:
                    self.lines.add(suffixes[0])
                    for suffix in suffixes:
                        self.splits_by_suffix[suffix].add(split or "train")

    @classmethod
    def from_directory(cls, directory: DatasetDirectory, voc_directory_name: str) -> "SplitLists":
        """Read `train.txt` and similar files.

        Pascal VOC has one directory of lists per task, which `voc_directory_name` selects.
        """
        files = find_split_list_files(directory)
        files = [file for file in files if file.parent.name == voc_directory_name] or [
            file for file in files if file.parent.name not in ("Action", "Layout")
        ]
        image_stems = {image.stem for image in directory.images} if files else set()
        return cls(
            directory,
            [(file, infer_split(file.stem)) for file in files if file.stem not in image_stems],
        )

    def get_listed_splits(self, image: Path) -> list[str]:
        """Return the splits that list `image`, or [] if none does or the entry is ambiguous."""
        suffixes = (
            get_path_suffixes(strip_image_extension(self.directory.get_relative_path(image)))
            if self.lines
            else []
        )
        for suffix in suffixes:
            if splits := self.splits_by_suffix.get(suffix):
                is_unambiguous = len(splits) == 1 or suffix == suffixes[0] or suffix in self.lines
                return sorted(splits) if is_unambiguous else []
        return []

    def get_image_splits(self, image: Path) -> list[str]:
        """Return the splits that list `image`, or else the one that its directory indicates.

        The directory decides if a directory of another split has an image of the same name.
        """
        split, listed_splits = self.directory.get_split(image), self.get_listed_splits(image)
        if split and (not listed_splits or split in listed_splits or self._is_reused(image)):
            return [split]
        return listed_splits or [NO_SPLIT]

    def _is_reused(self, image: Path) -> bool:
        return len(self._directory_splits_by_stem[image.stem.casefold()]) != 1

    @cached_property
    def _directory_splits_by_stem(self) -> dict[str, set[str]]:
        splits_by_stem = defaultdict(set)
        for image in self.directory.images:
            splits_by_stem[image.stem.casefold()].add(self.directory.get_split(image))
        return splits_by_stem


class PathMatch(NamedTuple):
    file: Path
    #: The length of the common suffix of the file's path and the name.
    length: int
    #: The files with the same suffix that are farther from the annotation file.
    rejected_files: list[Path]


class ImagePathResolver:
    """Resolves a name to the image file with which it shares the longest path suffix."""

    def __init__(self, directory: DatasetDirectory) -> None:
        self.directory = directory
        #: Ascending indices into `directory.images`.
        self.indices_by_suffix: dict[str, list[int]] = defaultdict(list)
        #: (file stem, split) and (directory path suffix, split) of every image.
        self.stems: set[tuple[str, str]] = set()
        self.directory_suffixes: set[tuple[str, str]] = set()
        #: The images under a directory are contiguous, as they are listed depth first.
        self.index_ranges: dict[Path, range] = {}
        for parent, entries in groupby(enumerate(directory.images), lambda entry: entry[1].parent):
            indices = []
            for index, file in entries:
                indices.append(index)
                split = directory.get_split(file)
                suffixes = get_path_suffixes(strip_image_extension(self._get_rooted_path(file)))
                self.stems.add((suffixes[-1], split))
                for suffix in suffixes:
                    self.indices_by_suffix[suffix].append(index)
                    self.directory_suffixes.add((suffix.rpartition("/")[0], split))
            for path in (parent, *parent.parents):
                start = self.index_ranges[path].start if path in self.index_ranges else indices[0]
                self.index_ranges[path] = range(start, indices[-1] + 1)

    def has_image(self, name: str) -> bool:
        return _get_stem(name) in self.indices_by_suffix

    def resolve_paths(self, names: list[str], source: Path, split: str) -> list[Path | str]:
        """Return the file for each of the `names` in `source`, or a description if it is missing.

        Cameras and video tools reuse names, so an image of the same name in another split, export
        or directory does not substitute for a missing one.
        """
        stems = [*map(_get_stem, names)]
        if not any((stem, split) in self.stems for stem in stems):
            split = NO_SPLIT
        scope = self._find_scope(stems, source, split)
        matches = {
            name: match for name in names if (match := self._match_name(name, source, scope, split))
        }
        tied_matches = [match for match in matches.values() if match.rejected_files]
        rejected_directories = {
            file.parent for match in tied_matches for file in match.rejected_files
        } - {match.file.parent for match in tied_matches}

        # Each file is assigned to one entry: the one with the longest matching suffix.
        names_by_file = defaultdict(list)
        for name, match in matches.items():
            if (
                not rejected_directories
                or match.file.parent not in rejected_directories
                or match.length > len(_get_stem(name))
            ):
                names_by_file[match.file].append((match.length, name))
        file_by_name = {}
        for file, candidates in names_by_file.items():
            (length, name), *other_candidates = sorted(candidates, reverse=True)
            if other_candidates and other_candidates[0][0] == length:
                raise MmwinError(
                    f"{source}: both {name!r} and {other_candidates[0][1]!r} resolve to {file}. "
                    "Put the images in the directories that these names specify."
                )
            file_by_name[name] = file
        return [file_by_name.get(name) or self._describe_missing(name, source) for name in names]

    def _get_rooted_path(self, path: Path) -> str:
        root = self.directory.root
        return (
            root.name if path == root else f"{root.name}/{self.directory.get_relative_path(path)}"
        )

    def _find_files(self, suffix: str, scope: Path) -> list[Path]:
        """Return the images under the directory `scope` whose path ends in `suffix`."""
        indices, bounds = (
            self.indices_by_suffix.get(suffix, []),
            self.index_ranges.get(scope, range(0)),
        )
        start, stop = bisect_left(indices, bounds.start), bisect_left(indices, bounds.stop)
        return [self.directory.images[index] for index in indices[start:stop]]

    def _filter_split(self, files: list[Path], split: str) -> list[Path]:
        return [
            file
            for file in files
            if not split or self.directory.get_split(file) in (split, NO_SPLIT)
        ]

    def _find_scope(self, stems: list[str], source: Path, split: str) -> Path:
        """Return the nearest directory around `source` that contains any of its images."""
        for path in source.parents:
            if path == self.directory.root or (
                path in self.index_ranges
                and any(self._filter_split(self._find_files(stem, path), split) for stem in stems)
            ):
                return path
        return self.directory.root

    def _match_name(self, name: str, source: Path, scope: Path, split: str) -> PathMatch | None:
        stem = strip_image_extension(name)
        suffixes, extension = get_path_suffixes(stem), name[len(stem) :].lower()
        for suffix in suffixes:
            parent, files = suffix.rpartition("/")[0], self._find_files(suffix, scope)
            if parent and not files:
                files = self._find_outside_scope(suffix, scope)
            files = [file for file in files if file.name.lower().endswith(extension)]
            if not (parent and (suffix == suffixes[0] or infer_split(parent))):
                files = self._filter_split(files, split)
            if files:
                file = self._select_nearest(files, name, source, split) if files[1:] else files[0]
                return PathMatch(file, len(suffix), [other for other in files if other != file])
            if (parent, split) in self.directory_suffixes:
                break  # The directory exists, so the file is missing from it.
        if os.path.isabs(name) and os.path.isfile(name):
            return PathMatch(Path(name), len(name), [])
        return None

    def _find_outside_scope(self, suffix: str, scope: Path) -> list[Path]:
        """Return the images whose path relative to an ancestor of `scope` is exactly `suffix`."""
        root = self.directory.root
        for path in scope.parents[: len(scope.parts) - len(root.parts)]:
            prefix = get_path_suffixes(self._get_rooted_path(path))[0]
            if files := self._find_files(f"{prefix}/{suffix}", root):
                return files
        return []

    def _select_nearest(self, files: list[Path], name: str, source: Path, split: str) -> Path:
        ranks = [
            (
                file == source.parent / name,
                bool(split) and self.directory.get_split(file) == split,
                len(os.path.commonpath([file, source])),
                name.endswith(file.name),
                file.parent == source.parent,
            )
            for file in files
        ]
        best_rank = max(ranks)
        best_files = [file for file, rank in zip(files, ranks, strict=True) if rank == best_rank]
        if len(best_files) > 1:
            raise MmwinError(
                f"{source}: the image {name!r} matches several files: {format_items(best_files)}. "
                "Specify its directory and extension, or remove the duplicates."
            )
        return best_files[0]

    def _describe_missing(self, name: str, source: Path) -> str:
        if not (indices := self.indices_by_suffix.get(_get_stem(name))):
            return name
        other_path = self.directory.get_relative_path(self.directory.images[indices[0]])
        return (
            f"{name} (to use {other_path} instead, write that path in "
            f"{self.directory.get_relative_path(source)})"
        )


def _get_stem(name: str) -> str:
    return get_path_suffixes(strip_image_extension(name))[-1]

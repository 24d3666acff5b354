"""Read a YOLO dataset's class names, and the split definitions in Ultralytics' `data.yaml`."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from mmwin.data.inspection.directory import (
    SPLIT_WORDS,
    DatasetDirectory,
    get_path_suffixes,
    infer_split,
)
from mmwin.data.readers.annotations import normalize_class_name, parse_float
from mmwin.data.readers.base import parse_json
from mmwin.errors import MmwinError, format_items

CLASS_LIST_FILES = {"classes.txt", "class_names.txt", "labels.txt", "_darknet.labels"}
YAML_NULLS = ("", "~", "null", "Null", "NULL")
#: Bounds the list of names that is generated from `nc`.
MAX_CLASS_COUNT = 100_000
ClassNames = dict[int, str]


class YoloConfig:
    """The dataset's YAML `file`, which may not exist, and its `settings`, with scalars as text."""

    def __init__(self, directory: DatasetDirectory) -> None:
        self.directory = directory
        settings_by_file = {
            file: settings
            for file in directory.find_files(".yaml", ".yml")
            if "names" in (settings := self._parse_yaml(file)) or {"nc", "train"} <= {*settings}
        }
        files = [file for file in settings_by_file if file.stem in ("data", "dataset")]
        files = files or list(settings_by_file)
        if any(settings_by_file[file] != settings_by_file[files[0]] for file in files):
            raise MmwinError(f"{format_items(files)} each describe a dataset. Keep one of them.")
        self.file = files[0] if files else directory.root / "data.yaml"
        self.settings = settings_by_file.get(self.file, {})

    def get_class_names(self, label_directory: Path) -> ClassNames:
        """Return the name of each class index in `label_directory`. Raise if its lists disagree.

        Its lists are the YAML file, and those in or above it. If none is there, they are the
        nearest ones. So each split or export may have a list of its own.
        """
        ancestors = (label_directory, *label_directory.parents)
        files_in, files_under = self._list_files_by_directory
        list_files = [file for path in ancestors for file in files_in.get(path, [])] or next(
            (files_under[path] for path in ancestors if path in files_under), []
        )
        files = [self.file] * ("names" in self.settings) + list_files
        source, names = (files[0], self._names_by_file[files[0]]) if files else (self.file, {})
        for file in files:
            if (other_names := self._names_by_file[file]) != names:
                index = min(index for index, _ in names.items() ^ other_names.items())
                raise MmwinError(
                    f"{source} and {file} list different classes: index {index} is "
                    f"{names.get(index)!r} and {other_names.get(index)!r}. Both apply to "
                    f"{label_directory}, so keep only the list that its labels were written with. "
                    "Each split may have its own classes.txt."
                )
        if "nc" not in self.settings:
            return names
        class_count = parse_float(self.settings["nc"])
        if not names and class_count.is_integer() and 0 < class_count <= MAX_CLASS_COUNT:
            return {index: f"class_{index}" for index in range(int(class_count))}
        if class_count != len(names):
            raise MmwinError(
                f"{self.file} has nc: {self.settings['nc']}, but {source} names {len(names)} "
                "classes. Correct one of them."
            )
        return names

    @cached_property
    def _list_files_by_directory(self) -> tuple[dict[Path, list[Path]], dict[Path, list[Path]]]:
        """The class lists directly in each directory, and those at any depth under it."""
        files_in, files_under = defaultdict(list), defaultdict(list)
        for file in self._names_by_file:
            if file != self.file:
                files_in[file.parent].append(file)
                for path in file.parents:
                    files_under[path].append(file)
        return files_in, files_under

    @cached_property
    def _names_by_file(self) -> dict[Path, ClassNames]:
        directory, names_by_file = self.directory, {}
        if "names" in self.settings:
            names_by_file[self.file] = _index_names(self.settings["names"], self.file)
        list_files = [file for file in directory.files if file.name.lower() in CLASS_LIST_FILES]
        for file in [*list_files, *directory.find_files(".names")]:
            if lines := directory.read_text(file).rstrip().splitlines():
                names_by_file[file] = _index_names(lines, file)
        for file in directory.find_files(".json"):
            if file.name == "notes.json" and (categories := self._read_categories(file)):
                names = names_by_file[file] = _index_names(categories, file)
                # Label Studio writes classes.txt in any order, and the indices only in notes.json.
                list_file = file.with_name("classes.txt")
                if sorted(names_by_file.get(list_file, {}).values()) == sorted(names.values()):
                    del names_by_file[list_file]
        return names_by_file

    def find_split_paths(self) -> tuple[dict[Path, set[str]], list[tuple[str, str]]]:
        """Return the splits of each directory, list or image, and the missing (split, entry)s."""
        splits_by_path, missing_entries = defaultdict(set), []
        for key in filter(SPLIT_WORDS.__contains__, self.settings):
            entries = self.settings[key]
            for entry in map(str, entries if isinstance(entries, list) else [entries]):
                if path := self._resolve_entry(entry):
                    splits_by_path[path].add(SPLIT_WORDS[key])
                else:
                    missing_entries.append((SPLIT_WORDS[key], entry))
        return splits_by_path, missing_entries

    def _parse_yaml(self, file: Path) -> dict[str, Any]:
        try:  # Other loaders would convert a class name such as `no` or `007` to a bool or int.
            contents = yaml.load(self.directory.read_text(file), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError, ValueError) as error:
            details = " ".join(str(error).split())
            raise MmwinError(f"{file} is not valid YAML: {details}. Fix the file.") from error
        if not isinstance(contents, dict):
            return {}
        return {key: value for key, value in contents.items() if value not in YAML_NULLS}

    def _read_categories(self, file: Path) -> dict[str, Any]:
        """Return the name of each id in Label Studio's notes.json, or {} for another file."""
        try:
            categories = parse_json(self.directory, file)["categories"]
            return {str(category["id"]): category["name"] for category in categories}
        except (KeyError, TypeError):
            return {}

    @cached_property
    def _path_by_key(self) -> dict[str, Path]:
        """Each list file, image and directory of images, by its case-folded relative path."""
        root, images = self.directory.root, self.directory.images
        parents = {image.parent for image in images}
        parents |= {path for parent in parents for path in parent.parents if root in path.parents}
        paths = [*sorted(parents - {root}), *self.directory.find_files(".txt"), *images]
        return {"": root} | {self._get_key(path): path for path in paths}

    def _get_key(self, path: Path) -> str:
        is_root = path == self.directory.root
        return "" if is_root else get_path_suffixes(self.directory.get_relative_path(path))[0]

    def _resolve_entry(self, entry: str) -> Path | None:
        """Resolve `entry` against `path`, by the longest suffix that exists in the dataset.

        The leading directories may be those of another machine.
        """
        entry_parts = _split_path(entry)
        parts = [*_split_path(str(self.settings.get("path", ""))), *entry_parts]
        for start in range(len(parts) + (not entry_parts)):
            is_shortened = len(parts) - start < len(entry_parts)
            if is_shortened and infer_split(*parts[start:]) != infer_split(*entry_parts[-2:]):
                break  # `images` must not substitute for `valid/images`.
            for base in (self.file.parent, self.directory.root):
                key = "/".join(filter(None, [self._get_key(base), *parts[start:]]))
                if path := self._path_by_key.get(key):
                    return path
        return None


def _split_path(text: str) -> list[str]:
    return [part for part in get_path_suffixes(text)[0].split("/") if part.strip(".")]


def _index_names(names: Any, source: Path) -> ClassNames:
    entries = names.items() if isinstance(names, dict) else enumerate(names)
    name_by_index = {parse_float(index): name for index, name in entries}
    if isinstance(names, str) or not all(
        index.is_integer() and isinstance(name, str) and name.strip()
        for index, name in name_by_index.items()
    ):
        raise MmwinError(f"{source} must list one name for each class index, starting at 0.")
    return {int(index): normalize_class_name(name) for index, name in sorted(name_by_index.items())}

"""Find the keys that the user has set, as opposed to those inherited from a packaged recipe."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.config.lazy import LazyAttr, LazyObject

from mmwin.config.assignments import ConfigFile, find_recorded_assignments, trace_config_files
from mmwin.config.class_types import convert_class_types
from mmwin.config.key_paths import MISSING, KeyPath, get_leaves, get_value, parse_key
from mmwin.config.loader import is_packaged_config
from mmwin.config.utils import normalize_config


class Source(IntEnum):
    """Where a key was set. A later member takes precedence."""

    FILE = 1
    PYTHON = 2  # an edit to a loaded `Config`
    OPTION = 3  # `cfg_options` or a flag


@dataclass
class ExplicitKeys:
    """The leaves of a config that the user has set."""

    sources: dict[KeyPath, Source] = field(default_factory=dict)
    #: The config's file, followed by its bases up to the first packaged ones.
    files: list[ConfigFile] = field(default_factory=list)

    def __contains__(self, key: str | KeyPath) -> bool:
        return bool(self.find(key))

    def find(self, key: str | KeyPath, min_source: Source = Source.FILE) -> list[KeyPath]:
        """Return the explicit paths that are `key`, are inside it or contain it."""
        path = parse_key(key)
        return [
            other
            for other, source in self.sources.items()
            if source >= min_source and other[: len(path)] == path[: len(other)]
        ]

    def get_source(self, key: str | KeyPath) -> Source | None:
        """Return the highest source among the paths that `find` returns."""
        return max((self.sources[path] for path in self.find(key)), default=None)

    def add_overrides(self, overrides: Mapping[str, Any]) -> None:
        """Add the leaves of `overrides`, whose keys are dotted."""
        for key, value in overrides.items():
            self.sources |= dict.fromkeys(get_leaves(value, parse_key(key)), Source.OPTION)

    def discard(self, key: str | KeyPath) -> None:
        """Remove the paths that are `key` or are inside it."""
        path = parse_key(key)
        self.sources = {p: source for p, source in self.sources.items() if p[: len(path)] != path}

    def find_defining_file(self, key: str | KeyPath) -> ConfigFile | None:
        """Return the user's file in which the value that `key` has in the files originates."""
        path = parse_key(key)
        values = [normalize_config(get_value(file.values, path)) for file in self.files]
        defining_files = [
            file
            for file, value in zip(self.files, values, strict=True)
            if value == values[0] and any(p[: len(path)] == path for p in file.assigned_paths)
        ]
        return defining_files[-1] if defining_files else None


def find_explicit_keys(cfg: Config, overrides: Mapping[str, Any] | None = None) -> ExplicitKeys:
    """Return the explicit keys of `cfg`, into which `overrides` have been merged.

    A key is explicit if it is in `overrides`, if a file that is not packaged assigns it, or if a
    program has set it. In a config without a file, every key is.
    """
    leaves = get_leaves(cfg)
    explicit_keys = ExplicitKeys()
    if cfg.filename and Path(cfg.filename).is_file():
        files = explicit_keys.files = trace_config_files(cfg.filename, is_packaged_config)
        for file in files:
            convert_class_types(file.values, cfg.get("default_scope"))
        recipe = {k: v for file in files if file.is_packaged for k, v in file.values.items()}
        file_paths = files[0].assigned_paths | _find_different_leaves(recipe, files[0].values)
        # `leaves` has neither imported names nor the keys that a program has deleted.
        file_paths = {path for path in file_paths if path in leaves or isinstance(path[-1], int)}
        python_paths = _find_different_leaves(files[0].values, cfg) | find_recorded_assignments(cfg)
        explicit_keys.sources = dict.fromkeys(sorted(file_paths, key=str), Source.FILE)
        explicit_keys.sources |= dict.fromkeys(sorted(python_paths, key=str), Source.PYTHON)
    else:
        explicit_keys.sources = dict.fromkeys(leaves, Source.FILE)
    explicit_keys.add_overrides(overrides or {})
    return explicit_keys


def _find_different_leaves(old: Any, new: Any) -> set[KeyPath]:
    """Return the leaves of `new` that `old` lacks or has another value for, and removed items."""
    old_leaves = get_leaves(old)
    paths = {
        path
        for path, value in get_leaves(new).items()
        if not is_same_value(old_leaves.get(path, MISSING), value)
    }
    for path in old_leaves:
        for length in [index + 1 for index, key in enumerate(path) if isinstance(key, int)]:
            items = get_value(new, path[: length - 1])
            if isinstance(items, list) and len(items) <= path[length - 1]:
                paths.add(path[:length])
    return paths - {()}


def is_same_value(first: Any, second: Any) -> bool:
    """Return whether two config values are equal, with tuples compared as lists."""
    if first is second:
        return True
    if isinstance(first, LazyObject | LazyAttr) or isinstance(second, LazyObject | LazyAttr):
        return str(first) == str(second)
    try:
        return bool(first == second or normalize_config(first) == normalize_config(second))
    except (ValueError, RuntimeError):  # Arrays compare by element.
        return repr(first) == repr(second)

"""Detect assignments to a config, including those that repeat the inherited value.

A comparison of values cannot find `batch_size = 2` over a recipe that has 2. So a file is parsed
with each of the recipe's values replaced by an equal marker, which only an assignment removes, and
a loaded config records the keys that a program sets.
"""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

from mmengine import Config, ConfigDict

from mmwin.config.key_paths import KeyPath, get_children, get_leaves, get_root, iter_nodes

_ASSIGNED_KEYS = "_assigned_keys"


class RecordingConfigDict(ConfigDict):
    """A `ConfigDict` that records which keys were assigned. Copies share its history."""

    def __setitem__(self, name: Any, value: Any) -> None:
        self.__dict__.setdefault(_ASSIGNED_KEYS, set()).add(name)
        super().__setitem__(name, value)

    def __copy__(self) -> "RecordingConfigDict":
        return self._copy_record(super().__copy__())

    def __deepcopy__(self, memo: dict[int, Any]) -> "RecordingConfigDict":
        return self._copy_record(super().__deepcopy__(memo))

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle as a `ConfigDict`, so that a checkpoint does not depend on this class."""
        return ConfigDict, (dict(dict.items(self)),)

    def copy(self) -> "RecordingConfigDict":
        return copy.copy(self)

    def _copy_record(self, other: "RecordingConfigDict") -> "RecordingConfigDict":
        other.__dict__[_ASSIGNED_KEYS] = set(vars(self).get(_ASSIGNED_KEYS, ()))
        return other


def start_recording(cfg: Config) -> None:
    """Make `cfg` record the assignments from now on."""

    def convert(node: Any) -> Any:
        if isinstance(node, dict):
            recording = RecordingConfigDict()
            dict.update(recording, {key: convert(value) for key, value in dict.items(node)})
            return recording
        return type(node)(map(convert, node)) if type(node) in (list, tuple) else node

    object.__setattr__(cfg, "_cfg_dict", convert(get_root(cfg)))


def find_recorded_assignments(cfg: Config) -> set[KeyPath]:
    """Return the leaves that were assigned since `start_recording`, if that was called."""
    if not isinstance(get_root(cfg), RecordingConfigDict):
        return set()
    paths = set()
    for path, node in iter_nodes(cfg):
        if isinstance(node, dict):
            is_recording = isinstance(node, RecordingConfigDict)
            keys = vars(node).get(_ASSIGNED_KEYS, ()) if is_recording else node
            paths |= {
                (*path, key)
                for key, value in get_children(node).items()
                if key in keys and not get_children(value)
            }
    return paths


class ConfigFile(NamedTuple):
    """One file of an inheritance tree, merged with its bases."""

    filename: str
    is_packaged: bool
    values: dict[str, Any]
    #: The leaves that this file, or a base that is not packaged, assigns. None is not detected.
    assigned_paths: set[KeyPath]


#: The marker subclass of each scalar type. `bool` cannot be subclassed.
_MARKERS: dict[type, type] = {
    scalar_type: type("Inherited", (int if scalar_type is bool else scalar_type,), {})
    for scalar_type in (bool, int, float, str)
}
_SCALAR_TYPES = {marker: scalar_type for scalar_type, marker in _MARKERS.items()}


def trace_config_files(filename: str, is_packaged: Callable[[str], bool]) -> list[ConfigFile]:
    """Parse `filename`, and return it and then its bases, up to the first packaged ones."""
    with suppress(Exception):  # A config is code, which may depend on the exact type of a value.
        return _trace_files(filename, is_packaged, _MARKERS)
    files = _trace_files(filename, is_packaged, {})
    return [file._replace(assigned_paths=set()) for file in files]


def _trace_files(
    root_filename: str, is_packaged: Callable[[str], bool], markers: dict[type, type]
) -> list[ConfigFile]:
    files: list[ConfigFile] = []
    packaged_depth = 0

    def parse(parse_file: Callable[..., Any], filename: str, *args: Any, **kwargs: Any) -> Any:
        nonlocal packaged_depth
        if packaged_depth:
            return parse_file(filename, *args, **kwargs)
        index, is_recipe = len(files), is_packaged(filename)
        packaged_depth += is_recipe
        values, *others = parse_file(filename, *args, **kwargs)
        packaged_depth -= is_recipe
        leaves = {} if is_recipe else get_leaves(values)
        assigned_paths = {path for path, value in leaves.items() if _is_assigned(value)}
        plain_values = _convert_scalars(values, _SCALAR_TYPES, dict)
        files.insert(index, ConfigFile(filename, is_recipe, plain_values, assigned_paths))
        return (_convert_scalars(values, markers, ConfigDict) if is_recipe else values, *others)

    parsers: dict[str, Any] = {
        name: staticmethod(partial(parse, getattr(Config, name)))
        for name in ("_file2dict", "_parse_lazy_import")
    }
    with patch.multiple(Config, **parsers):
        Config.fromfile(root_filename, import_custom_modules=False)
    return files


def _convert_scalars(node: Any, types: dict[type, type], dict_type: type) -> Any:
    if isinstance(node, dict):
        converted = dict_type()
        items = {key: _convert_scalars(item, types, dict_type) for key, item in dict.items(node)}
        dict.update(converted, items)
        return converted
    if type(node) in (list, tuple):
        return type(node)(_convert_scalars(item, types, dict_type) for item in node)
    if (new_type := types.get(type(node))) is None:
        return node
    return str.__str__(node) if new_type is str else new_type(node)


def _is_assigned(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_assigned, value))
    return type(value) in _MARKERS

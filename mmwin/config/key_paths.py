"""Address the values of a nested config by path.

A branch is a dict, or a list that contains dicts. Any other value, and an empty branch, is a leaf.
The functions use `dict`'s own methods, which do not import a pure Python config's lazy objects.
"""

import copy
from collections.abc import Iterator
from enum import Enum
from typing import Any

from mmengine import Config

KeyPath = tuple[Any, ...]
#: MMEngine's merge directives, which are not settings.
DIRECTIVE_KEYS = ("_scope_", "_delete_")


class Missing(Enum):
    """The type of `MISSING`, the value of a key that does not exist."""

    MISSING = "(unset)"


MISSING = Missing.MISSING


def parse_key(key: str | KeyPath) -> KeyPath:
    """Convert a dotted `key` to a path, in which a list index is an integer."""
    if isinstance(key, tuple):
        return key
    return tuple(int(part) if part.isdecimal() else part for part in key.split("."))


def format_key(path: KeyPath) -> str:
    return ".".join(map(str, path))


def get_root(node: Any) -> Any:
    """Return the dict that a `Config` wraps, or any other `node` itself."""
    return node._cfg_dict if isinstance(node, Config) else node


def get_children(node: Any) -> dict[Any, Any]:
    """Return the values of a branch by key or index, without directives. A leaf has none."""
    node = get_root(node)
    if isinstance(node, dict):
        return {key: value for key, value in dict.items(node) if key not in DIRECTIVE_KEYS}
    is_branch = isinstance(node, list | tuple) and any(map(_contains_dict, node))
    return dict(enumerate(node)) if is_branch else {}


def _contains_dict(node: Any) -> bool:
    return isinstance(node, dict) or (isinstance(node, list) and any(map(_contains_dict, node)))


def iter_nodes(node: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the path and the value of `node` and of everything inside it."""
    yield path, get_root(node)
    for key, child in get_children(node).items():
        yield from iter_nodes(child, (*path, key))


def get_leaves(node: Any, path: KeyPath = ()) -> dict[KeyPath, Any]:
    """Return the leaves of `node`, which is at `path`, by path."""
    if not (children := get_children(node)):
        return {path: node}
    leaves: dict[KeyPath, Any] = {}
    for key, child in children.items():
        leaves |= get_leaves(child, (*path, key))
    return leaves


def copy_tree(node: Any) -> Any:
    """Return `node` as plain dicts, lists and tuples, none of which is shared."""
    node = get_root(node)
    if isinstance(node, dict):
        return {key: copy_tree(value) for key, value in dict.items(node)}
    return type(node)(map(copy_tree, node)) if type(node) in (list, tuple) else node


def get_value(node: Any, path: KeyPath) -> Any:
    """Return the value at `path`, or `MISSING`."""
    node = get_root(node)
    for key in path:
        if isinstance(node, dict):
            node = dict.get(node, key, MISSING)
        elif isinstance(node, list | tuple) and isinstance(key, int) and key < len(node):
            node = node[key]
        else:
            return MISSING
    return node


def set_value(node: Any, path: KeyPath, value: Any, *, copy_parents: bool = False) -> Any:
    """Set the value at `path`, or delete it if `value` is `MISSING`, and return the container.

    With `copy_parents`, the containers inside `node` are replaced by copies, so that another key
    that shares one of them does not change.
    """
    node, key = get_root(node), path[0]
    if len(path) > 1:
        child = copy.copy(node[key]) if copy_parents else node[key]
        value = set_value(child, path[1:], value, copy_parents=copy_parents)
        if value is node[key]:
            return node
    container = list(node) if isinstance(node, tuple) else node
    if value is MISSING:
        del container[key]
    else:
        container[key] = value
    return tuple(container) if isinstance(node, tuple) else container

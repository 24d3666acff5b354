"""Convert the classes in a pure Python config to the names that other configs use."""

import inspect
from contextlib import suppress
from importlib import import_module
from typing import Any

from mmengine import Config, registry
from mmengine.config.lazy import LazyAttr, LazyObject

from mmwin.config.key_paths import get_root, iter_nodes, set_value
from mmwin.errors import OPENMMLAB_LIBRARIES

#: Operators that a config names without a registry. They are looked up in `mmcv.ops`.
OPERATOR_NAMES = ("nms", "soft_nms", "RoIAlign", "RoIPool")


def convert_class_types(cfg: Config | dict[str, Any], scope: str | None = None) -> None:
    """Replace each class that `cfg` uses as a type by its registered name, in place.

    Args:
        cfg: The config. Its imported names are removed.
        scope: The scope in which the names are resolved. By default it is `default_scope` or else
            the library that defines the model, and is written to `default_scope`.
    """
    root = get_root(cfg)
    for name in getattr(cfg, "_imported_names", ()):
        dict.pop(root, name, None)
    components = {
        path: value.build() if isinstance(value, LazyObject | LazyAttr) else value
        for path, value in iter_nodes(root)
        if path and str(path[-1]).endswith(("type", "constructor")) and callable(value)
    }
    if not components:
        return
    if not scope:
        scope = root.get("default_scope") or _find_library(components.get(("model", "type")))
        root["default_scope"] = scope
    names: dict[Any, str] = {}
    for path, component in components.items():
        if inspect.isclass(component) or inspect.isfunction(component):
            if component not in names:
                names[component] = _find_type_name(component, scope)
            # A class that is defined in a notebook or a function cannot be imported by name.
            if names[component]:
                set_value(root, path, names[component])


def _find_library(component: Any) -> str | None:
    packages = [base.__module__.partition(".")[0] for base in getattr(component, "__mro__", ())]
    return next((package for package in packages if package in OPENMMLAB_LIBRARIES), None)


def _find_type_name(component: Any, scope: str | None) -> str:
    """Return the shortest name that resolves to `component` in `scope`, or "" if none does."""
    name, package = component.__name__, component.__module__.partition(".")[0]
    if name in OPERATOR_NAMES and package in ("mmcv", "mmwin"):
        return name
    if package == "mmwin":
        return f"mmwin.{name}"
    roots = [root for root in vars(registry).values() if isinstance(root, registry.Registry)]
    libraries = dict.fromkeys(library for library in (scope, package) if library)
    for library in filter(OPENMMLAB_LIBRARIES.__contains__, libraries):
        import_module(f"{library}.registry")
    for root in roots:
        scoped = root.children.get(scope, root)
        for owner in filter(None, (scoped, root, root.children.get(package))):
            entries = owner.module_dict.items()
            for key in sorted((k for k, v in entries if v is component), key=len):
                resolved = scoped.get(key)
                # A library may extend mmcv's transform under the same name.
                if resolved is component or (
                    inspect.isclass(resolved) and issubclass(resolved, component)
                ):
                    return str(key)
                if owner is not root:
                    return f"{owner.scope}.{key}"
    with suppress(ImportError):
        if component.__module__ != "__main__" and (
            getattr(import_module(component.__module__), name, None) is component
        ):
            return f"{component.__module__}.{name}"
    return ""

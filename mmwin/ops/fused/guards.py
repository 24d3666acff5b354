"""Detect modules that were modified, patched or hooked, which a fast path must not bypass."""

import sys
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from torch import nn
from torch.nn.modules import module as torch_module

from mmwin.ops.fused.fallback import FallbackReason

HOOK_ATTRIBUTES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_GLOBAL_HOOK_ATTRIBUTES = tuple(f"_global{name}" for name in HOOK_ATTRIBUTES)
_NO_HOOKS: dict[str, Any] = {name: {} for name in HOOK_ATTRIBUTES}


class ModuleSnapshot(NamedTuple):
    """A module's state at construction. It holds no tensors, so it is also valid for a copy."""

    name: str
    cls: type
    settings: dict[str, Any]
    attribute_count: int
    children: list[str]
    parameters: list[str]


def iter_modules(module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Like `named_modules`, but yield a shared module once per use."""
    return module.named_modules(remove_duplicate=False)


def snapshot_modules(root: nn.Module) -> list[ModuleSnapshot]:
    return [
        ModuleSnapshot(
            name,
            type(module),
            {k: v for k, v in vars(module).items() if k[0] != "_" and k != "training"} | _NO_HOOKS,
            len(vars(module)),
            list(module._modules),
            list(module._parameters),
        )
        for name, module in iter_modules(root)
    ]


def match_snapshots(
    root: nn.Module, snapshots: list[ModuleSnapshot]
) -> list[nn.Module] | FallbackReason:
    """Return the modules of `root` in the order of `snapshots`, or the first difference found."""
    modules: list[Any] = []
    stack: list[Any] = [root]
    for name, cls, settings, attribute_count, children, parameters in snapshots:
        module = stack.pop()
        if type(module) is not cls:
            return FallbackReason(f"{name or 'the block'} is now a {type(module).__name__}")
        state = vars(module)
        if not settings.items() <= state.items():
            difference = "a hook" if _has_hooks(module) else "other settings"
            return FallbackReason(f"{name or 'the block'} has {difference}")
        if list(state["_modules"]) != children or list(state["_parameters"]) != parameters:
            return FallbackReason(f"{name or 'the block'} has different submodules or parameters")
        if (
            len(state) != attribute_count and has_shadowing_attribute(module)
        ) or not _has_original_methods(cls):
            return FallbackReason(f"{name or 'the block'} has a patched method")
        modules.append(module)
        stack.extend(reversed(state["_modules"].values()))
    return modules


def is_unmodified(module: Any, cls: type) -> bool:
    """Return whether `module` has exactly the type `cls`, with no hooks and no patched methods.

    Submodules are not checked.
    """
    return is_unpatched(module, cls) and not (_has_hooks(module) or has_global_hooks())


def is_unpatched(instance: Any, *classes: type) -> bool:
    """Return whether `instance` has exactly one of the types `classes`, and no patched methods.

    It need not be a module, and it may have hooks.
    """
    return (
        type(instance) in classes
        and not has_shadowing_attribute(instance)
        and _has_original_methods(type(instance))
    )


def has_global_hooks() -> bool:
    return any(map(vars(torch_module).get, _GLOBAL_HOOK_ATTRIBUTES))


def _has_hooks(module: object) -> bool:
    return any(map(vars(module).get, HOOK_ATTRIBUTES))


def has_shadowing_attribute(module: Any) -> bool:
    """Return whether an instance attribute of `module` shadows a method or a parameter."""
    instance_names = vars(module).keys()
    cls: type = type(module)
    return not (
        instance_names.isdisjoint(_get_original_methods(cls))
        and instance_names.isdisjoint(vars(module).get("_parameters", ()))
    )


def _has_original_methods(cls: type) -> bool:
    """Return whether the methods of `cls` are still those defined in its source file."""
    methods = _get_original_methods(cls)
    return bool(methods) and all(getattr(cls, name) is method for name, method in methods.items())


@cache
def _get_original_methods(cls: type) -> dict[str, Any]:
    """Return the methods that `cls` and its bases add to `nn.Module`; empty if one is patched."""
    methods = {}
    for base in reversed([base for base in cls.__mro__ if base not in nn.Module.__mro__]):
        if base.__module__.startswith("mmengine."):  # MMEngine's bases only initialize weights.
            continue
        source_file = getattr(sys.modules.get(base.__module__), "__file__", None)
        for name, value in vars(base).items():
            if callable(value) and not (name[:2] == "__" or isinstance(value, type | staticmethod)):
                if _get_source_file(value) != source_file:
                    return {}
                methods[name] = value
    return methods


def _get_source_file(function: Any) -> str | None:
    return getattr(function, "__globals__", {}).get("__file__")

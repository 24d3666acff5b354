"""Translate common config errors into one-line messages with a hint."""

import difflib
import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mmengine import Config
from mmengine.registry import MODELS
from torch import nn

from mmwin.config.loader import load_base_configs
from mmwin.config.utils import get_by_path, get_type_name, iter_dicts
from mmwin.errors import MmwinError

#: A regex for an upstream error in a training or test step, and the message that replaces it.
RUNTIME_ERROR_HINTS = {
    "image size in a batch should be the same|stack expects each tensor to be equal size": (
        "The images of one batch differ in size. Test with --batch-size 1; in training, set "
        "val_dataloader.batch_size=1, or resize or crop to one size in the pipeline."
    ),
    "CUDA out of memory|MPS backend out of memory": (
        "The GPU is out of memory. Try a smaller --batch-size or --image-size, and in training "
        "--amp or --cfg-options model.backbone.with_cp=True. --resume works with any of them."
    ),
    "not implemented for '(BFloat16|Half)'|unsafe to autocast": (
        "An operator of this model does not support mixed precision. Train with --no-amp."
    ),
}


@contextmanager
def translate_runtime_errors() -> Iterator[None]:
    """Re-raise the errors that match `RUNTIME_ERROR_HINTS` as `MmwinError`."""
    try:
        yield
    except (AssertionError, RuntimeError) as error:
        for pattern, hint in RUNTIME_ERROR_HINTS.items():
            if re.search(pattern, str(error)):
                raise MmwinError(hint) from error
        raise


@contextmanager
def translate_build_errors(cfg: Config) -> Iterator[None]:
    """Re-raise an unknown option or type in `cfg.model` as an `MmwinError` that names it."""
    try:
        yield
    except TypeError as error:
        if not (match := re.search(r"unexpected keyword argument '(\w+)'", str(error))):
            raise
        option = match[1]
        candidates = [
            (path, node)
            for path, node in _iter_dicts_with_paths(cfg.get("model"), "model")
            if option in node
        ]
        if not candidates:
            raise
        # Several modules may set this option. Prefer one whose constructor does not accept it.
        path, node = min(
            candidates, key=lambda candidate: option in _get_constructor_parameters(candidate[1])
        )
        raise MmwinError(_describe_unknown_option(cfg, path, node, option)) from error
    except KeyError as error:
        if not (match := re.search(r"([\w.]+) is not in the \S+ registry", str(error))):
            raise
        raise MmwinError(
            f"{cfg.filename}: the type {match[1]} is not a registered model. Check its spelling "
            "and its prefix, such as `mmwin.`, or name its module in custom_imports."
        ) from error


def check_channels(cfg: Config, model: nn.Module) -> None:
    """Raise if `in_channels` of the neck, or without one of a head, differs from the backbone's.

    Only mmwin's backbones are checked.
    """
    backbone = getattr(model, "backbone", None)
    out_channels = getattr(backbone, "out_channels", None)
    if not hasattr(backbone, "family") or not isinstance(out_channels, list) or "model" not in cfg:
        return
    neck = next(iter_dicts(cfg.model.get("neck")), None)
    feeds_heads = not neck or get_type_name(neck) == "GlobalAveragePooling"
    for name in ("decode_head", "auxiliary_head", "head") if feeds_heads else ("neck",):
        module_cfg = next(iter_dicts(cfg.model.get(name)), {})
        configured, index = module_cfg.get("in_channels"), module_cfg.get("in_index")
        if isinstance(configured, int) and name != "neck" and isinstance(index, int | None):
            expected: int | list[int] = out_channels[
                (-1 if index is None else index) % len(out_channels)
            ]
            is_mismatch = configured != expected
        elif isinstance(configured, list | tuple):
            expected = channels = (
                [out_channels[i % len(out_channels)] for i in index] if index else out_channels
            )
            start_level = module_cfg.get("start_level", 0)
            is_mismatch = list(configured)[start_level:] != channels[start_level:]
        else:
            continue
        if is_mismatch:
            raise MmwinError(
                f"{cfg.filename}: model.{name}.in_channels is {configured}, but the backbone gives "
                f"{expected} channels there. Set model.{name}.in_channels={expected}."
            )


def _describe_unknown_option(cfg: Config, path: str, node: dict[str, Any], option: str) -> str:
    message = f"{cfg.filename}: {path} ({node.get('type')}) has no option {option!r}."
    for base in load_base_configs(cfg):
        base_node = get_by_path(base, path)
        if (
            isinstance(base_node, dict)
            and option in base_node
            and base_node.get("type") != node.get("type")
        ):
            return (
                f"{message} It is inherited from {base_node.get('type')}. "
                f"Add _delete_=True to {path}."
            )
    parameters = _get_constructor_parameters(node) - {option}
    # A match such as pretrain_img_size for img_size is too long for difflib.
    closest = difflib.get_close_matches(option, parameters, n=1, cutoff=0.7) or sorted(
        name for name in parameters if name.endswith(f"_{option}") and "_" in option
    )
    return f"{message} Did you mean {closest[0]!r}?" if closest else f"{message} Remove it."


def _get_constructor_parameters(node: dict[str, Any]) -> set[str]:
    """Return the keyword arguments that the class of `node` accepts, also through `**kwargs`."""
    cls = node.get("type")
    if isinstance(cls, str):
        with MODELS.switch_scope_and_registry(node.get("_scope_")) as registry:
            cls = registry.get(cls)
    names: set[str] = set()
    base_classes: Any = inspect.getmro(cls) if inspect.isclass(cls) else ()
    for base_class in base_classes:
        if "__init__" in vars(base_class):
            _, *parameters = inspect.signature(base_class.__init__).parameters.values()
            names |= {p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
            if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters):
                break
    return names


def _iter_dicts_with_paths(node: Any, path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(node, dict):
        yield path, node
    if isinstance(node, dict | list | tuple):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _iter_dicts_with_paths(child, f"{path}.{key}")

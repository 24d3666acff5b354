"""Give mmwin's Swin the arguments and defaults of MMPretrain's when MMPretrain builds it.

mmdet's and MMPretrain's Swin have the same weights but different defaults. Changing only a config's
`type` must preserve the function in both libraries.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from types import FrameType
from typing import Any, TypeVar, cast

from mmwin.errors import InvalidArgumentError

Constructor = TypeVar("Constructor", bound=Callable[..., None])

ARCH_ABBREVIATIONS = {"t": "tiny", "s": "small", "b": "base", "l": "large"}
#: MMPretrain's arguments that mmwin lacks, with the values that it implements.
FIXED_ARGUMENTS = dict(
    out_after_downsample=False,
    interpolate_mode="bicubic",
    norm_eval=False,
    patch_cfg={},
    stage_cfgs={},
)
#: The entries of `stage_cfgs.block_cfgs` that mmwin takes directly, with its names for them.
BLOCK_ARGUMENTS = dict(window_size="window_size", ffn_ratio="mlp_ratio")


def accept_mmpretrain_arguments(constructor: Constructor) -> Constructor:
    """Decorate Swin's `__init__` to translate the arguments that come from MMPretrain's code."""

    @wraps(constructor)
    def construct(self: Any, *args: Any, **kwargs: Any) -> None:
        if _find_calling_package(inspect.currentframe()) == "mmpretrain":
            kwargs = translate_mmpretrain_arguments(kwargs)
        constructor(self, *args, **kwargs)

    return cast(Constructor, construct)


def translate_mmpretrain_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of mmwin's Swin that compute MMPretrain's Swin with `arguments`."""
    translated = {"pad_small_map": False, "out_indices": (-1,), **arguments}
    if "img_size" in translated:
        translated["pretrain_img_size"] = translated.pop("img_size")
    if "patch_size" in translated:
        translated.setdefault("strides", (translated["patch_size"], 2, 2, 2))
    if isinstance(arch := translated.get("arch"), dict):
        del translated["arch"]
        translated = {**arch, **translated}
    elif isinstance(arch, str):
        translated["arch"] = ARCH_ABBREVIATIONS.get(arch.lower(), arch.lower())
    match translated.get("stage_cfgs"):
        case {"block_cfgs": block_cfg, **others} if not others and isinstance(block_cfg, dict):
            if block_cfg.keys() <= BLOCK_ARGUMENTS.keys():
                translated |= {BLOCK_ARGUMENTS[name]: value for name, value in block_cfg.items()}
                del translated["stage_cfgs"]
    for name, supported_value in FIXED_ARGUMENTS.items():
        if (value := translated.pop(name, supported_value)) != supported_value:
            raise InvalidArgumentError(
                f"mmwin.SwinTransformer does not implement MMPretrain's {name}={value!r}. "
                f"Set {name}={supported_value!r}, or keep MMPretrain's backbone."
            )
    return translated


def _find_calling_package(frame: FrameType | None) -> str:
    """Return the package that called `frame`, directly or through a registry.

    A registry does not tell a class which library builds it, and the default scope is unset or
    stale outside a runner.
    """
    while frame and (frame := frame.f_back):
        module_name = frame.f_globals.get("__name__", "")
        if not module_name.startswith("mmengine.registry"):
            return module_name.partition(".")[0]
    return ""

"""The models. Each is a config type, `mmwin.NAME`, and a class, `from mmwin import NAME`."""

from functools import partial
from typing import Any

from mmwin.errors import require_packages
from mmwin.models.acceleration import accelerate, import_head_class
from mmwin.models.attention_maps import attention_map
from mmwin.models.backbones.cswin import CSWinTransformer
from mmwin.models.backbones.swin import SwinTransformer
from mmwin.models.backbones.uformer import Uformer
from mmwin.models.layers.conv import Conv2d
from mmwin.ops.fused import choices
from mmwin.registry import HEADS, MODELS, TASK_UTILS

#: The classes in `assigners`, each of which extends mmdet's class of that name.
ASSIGNERS = ("MaxIoUAssigner", "ATSSAssigner")

__all__ = [
    "CSWinTransformer",
    "Conv2d",
    "SwinTransformer",
    "Uformer",
    "accelerate",
    "attention_map",
    "choices",
]


def __getattr__(name: str) -> Any:
    if name not in HEADS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_head_class(name)


def _build_head(name: str, /, **kwargs: Any) -> Any:
    return import_head_class(name)(**kwargs)


def _build_assigner(name: str, /, **kwargs: Any) -> Any:
    """Import the assigner on demand: it needs mmdet, which is optional and slow to import."""
    require_packages("mmdet")
    from mmwin.models.task_modules import assigners

    return getattr(assigners, name)(**kwargs)


for _name in ASSIGNERS:
    TASK_UTILS.register_module(_name, module=partial(_build_assigner, _name))
MODELS.register_module(module=Conv2d)
for _name in HEADS:
    MODELS.register_module(_name, module=partial(_build_head, _name))

"""Swin, CSWin and Uformer for MMDetection, MMSegmentation and MMPretrain.

Importing mmwin does not import PyTorch. It registers the patches in `mmwin.compat`. The models are
imported on first use, as attributes of this package or as types in a config.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mmwin import compat
from mmwin.errors import require_packages

if TYPE_CHECKING:
    from mmwin.apis import evaluate_model, train_model
    from mmwin.models import (
        Conv2d,
        CSWinTransformer,
        SwinTransformer,
        Uformer,
        accelerate,
        attention_map,
        choices,
    )
    from mmwin.models.decode_heads.heads import FCNHead, UPerHead
    from mmwin.models.dense_heads.rpn_head import RPNHead

__version__ = "0.2.0"
__all__ = [
    "CSWinTransformer",
    "Conv2d",
    "FCNHead",
    "RPNHead",
    "SwinTransformer",
    "UPerHead",
    "Uformer",
    "accelerate",
    "attention_map",
    "choices",
    "evaluate_model",
    "train_model",
]

compat.register_patches()


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'mmwin' has no attribute {name!r}")
    require_packages()
    module_name = "apis" if name in ("evaluate_model", "train_model") else "models"
    return getattr(import_module(f"mmwin.{module_name}"), name)

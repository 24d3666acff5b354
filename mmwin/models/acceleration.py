"""Replace upstream necks and heads with optimized subclasses that compute the same function.

Each subclass has the same arguments and parameters, and adds no state. The upstream code runs for a
user's subclass and for unsupported settings.
"""

import sys
from importlib import import_module

from torch import nn

from mmwin.errors import require_packages
from mmwin.registry import HEADS


def import_head_class(name: str) -> type[nn.Module]:
    """Import the class `name` of `HEADS`. Its upstream library is optional and slow to import."""
    library, module = HEADS[name]
    require_packages(library)
    return getattr(import_module(f"mmwin.models.{module}"), name)


def accelerate(model: nn.Module) -> nn.Module:
    """Convert each upstream neck and head of `model` to its optimized subclass, in place."""
    loaded_names = [
        name for name, (library, _) in HEADS.items() if f"{library}.models" in sys.modules
    ]
    optimized_classes = {cls.__bases__[-1]: cls for cls in map(import_head_class, loaded_names)}
    for module in model.modules():
        if type(module) in optimized_classes:
            module.__class__ = optimized_classes[type(module)]
    if "FPN" in loaded_names:
        from mmwin.models.detectors.rcnn import enable_channels_last

        for module in model.modules():
            enable_channels_last(module)
    return model

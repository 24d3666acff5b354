"""Access the submodules of a model from any OpenMMLab library, through any wrapper."""

from typing import Any

from mmengine.model import is_model_wrapper
from torch import nn


def unwrap_model(model: nn.Module) -> Any:
    """Return the model inside a wrapper such as DistributedDataParallel."""
    return model.module if is_model_wrapper(model) else model


def get_backbone(model: nn.Module) -> Any:
    return getattr(model, "backbone", model)


def get_input_channels(model: nn.Module) -> int:
    """Return the backbone's `in_channels`, even inside a wrapper such as LoRA's, or else 3."""
    pixels_per_position = 1
    for module in get_backbone(model).modules():
        if type(module).__name__ == "Focus":  # YOLOX's stem stacks 2×2 pixels as channels.
            pixels_per_position = 4
        if isinstance(count := getattr(module, "in_channels", None), int):
            return count // pixels_per_position
    return 3


def get_cascade_stages(module: Any) -> list[Any]:
    """Return the modules of a cascade's stages, or a list of the one module of other RoI heads."""
    return list(module) if isinstance(module, nn.ModuleList) else [module]

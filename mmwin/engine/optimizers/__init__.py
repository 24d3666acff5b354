"""Optimizer wrappers and constructors."""

from mmwin.engine.optimizers.bfloat16_wrapper import BFloat16OptimWrapper
from mmwin.engine.optimizers.layer_decay import LayerDecayConstructor

__all__ = ["BFloat16OptimWrapper", "LayerDecayConstructor"]

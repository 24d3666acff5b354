"""Let the inferencers read safetensors and hf:// files, which they open before building a model."""

from importlib import import_module
from types import ModuleType


def apply_patch(infer: ModuleType) -> None:
    import_module("mmwin.checkpoints")

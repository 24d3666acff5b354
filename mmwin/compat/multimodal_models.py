"""Let mmpretrain be imported beside transformers 5.

It imports its multimodal models whenever transformers is installed, and they fail on version 5.
"""

from types import ModuleType


def apply_patch(dependency: ModuleType) -> None:
    if dependency.WITH_MULTIMODAL and dependency.satisfy_requirement("transformers>=5.0.0"):
        vars(dependency)["WITH_MULTIMODAL"] = False

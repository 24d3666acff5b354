"""Let mmseg's cross-entropy take class weights and ignored pixels together.

mmseg 1.2.2 looks up a weight for every label, the ignored one included, and so crashes.
"""

import inspect
from types import ModuleType
from typing import Any


def apply_patch(losses: ModuleType) -> None:
    upstream_cross_entropy = losses.cross_entropy
    signature = inspect.signature(upstream_cross_entropy)

    def cross_entropy(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind(*args, **kwargs)
        call.apply_defaults()
        arguments = call.arguments
        weights, label = arguments["class_weight"], arguments["label"]
        if (
            weights is not None
            and arguments["avg_factor"] is None
            and arguments["reduction"] == "mean"
        ):
            is_labeled = label != arguments["ignore_index"]
            arguments["avg_factor"] = (weights.float()[label * is_labeled] * is_labeled).sum()
        return upstream_cross_entropy(**arguments)

    vars(losses)["cross_entropy"] = cross_entropy

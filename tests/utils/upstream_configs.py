"""Convert a config to its upstream OpenMMLab equivalent."""

import re
from typing import Any


def to_upstream_config(config: Any) -> Any:
    """Return a model config with every mmwin type replaced by the upstream type."""
    if isinstance(config, list):
        return [*map(to_upstream_config, config)]
    if not isinstance(config, dict):
        return config
    return type(config)(
        (key, re.sub(r"^mmwin\.(Seg)?", "", value) if key == "type" else to_upstream_config(value))
        for key, value in config.items()
        if key != "arch"
    )

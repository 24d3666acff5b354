"""Tell the code of mmwin and the OpenMMLab libraries from a user's code."""

from typing import Any

_LIBRARY_PREFIXES = ("mmengine.", "mmcv.", "mmdet.", "mmseg.", "mmwin.")


def is_library_code(definition: Any) -> bool:
    """Return whether mmwin or an OpenMMLab library defines the function or class `definition`."""
    return getattr(definition, "__module__", "").startswith(_LIBRARY_PREFIXES)

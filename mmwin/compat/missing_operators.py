"""Let mmdet and mmseg run on mmcv-lite, which lacks the compiled module `mmcv._ext`."""

import sys
from importlib.util import find_spec
from types import ModuleType


def apply_patch(mmcv: ModuleType) -> None:
    if find_spec("mmcv._ext") is None:
        from mmwin.compat import operators

        sys.modules["mmcv._ext"] = vars(mmcv)["_ext"] = operators

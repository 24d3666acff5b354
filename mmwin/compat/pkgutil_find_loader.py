"""Replace `pkgutil.find_loader`, removed in Python 3.14, which MMEngine and MMCV still call."""

import pkgutil
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace


def apply_patch(module: ModuleType) -> None:
    if not hasattr(pkgutil, "find_loader"):  # The callers only compare the result with None.
        vars(module)["pkgutil"] = SimpleNamespace(find_loader=find_spec)

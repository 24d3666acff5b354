"""Read a PyTorch file without executing its code.

Besides tensors, checkpoints contain NumPy values, MMEngine's logs and the settings of a run. Those
globals are allowed by name. Any other global raises `pickle.UnpicklingError`.
"""

import argparse
import codecs
import pickle
import zipfile
from collections import Counter, OrderedDict
from os import PathLike
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import torch
from mmengine import ConfigDict
from mmengine.logging import HistoryBuffer
from torch import _weights_only_unpickler

from mmwin.compat import legacy_serialization

HAS_SAFE_LOADER = torch.__version__ >= "2.6"  # Before, weights_only was unsafe and not extensible.


def _get_history_buffer_method(owner: object, name: str) -> object:
    """Replace `getattr`, which a pickled HistoryBuffer uses to refer to its methods."""
    if owner is not HistoryBuffer or name not in ("current", "max", "mean", "min"):
        raise pickle.UnpicklingError(f"The file asks for the attribute {name!r} of {owner!r}")
    return getattr(HistoryBuffer, name)


_reconstruct_array, _reconstruct_scalar = np.zeros(1).__reduce__()[0], np.float64().__reduce__()[0]
_dtypes = {type(np.dtype(code)) for code in "?bBhHiIlLqQefdSU"}

ALLOWED_GLOBALS: dict[str, Any] = {
    "argparse.Namespace": argparse.Namespace,
    "builtins.getattr": _get_history_buffer_method,
    "collections.Counter": Counter,  # MultiStepLR's milestones
    "mmengine.config.config.ConfigDict": ConfigDict,
    "mmengine.logging.history_buffer.HistoryBuffer": HistoryBuffer,
    "numpy.dtype": np.dtype,
    "numpy.ndarray": np.ndarray,
    "numpy.core.multiarray._reconstruct": _reconstruct_array,
    "numpy.core.multiarray.scalar": _reconstruct_scalar,
    "numpy._core.multiarray._reconstruct": _reconstruct_array,
    "numpy._core.multiarray.scalar": _reconstruct_scalar,
    "yacs.config.CfgNode": OrderedDict,
    **{f"numpy.dtypes.{dtype.__name__}": dtype for dtype in _dtypes},
}


def allow_globals() -> None:
    """Extend `torch.load(weights_only=True)` to everything in `ALLOWED`."""
    torch.serialization.add_safe_globals([(value, name) for name, value in ALLOWED_GLOBALS.items()])


class _RestrictedUnpickler(pickle.Unpickler):
    """The same allow-list for PyTorch before 2.6."""

    def find_class(self, module: str, name: str) -> Any:
        name = f"{module.replace('__builtin__', 'builtins')}.{name}"
        builtin_globals = {
            "_codecs.encode": codecs.encode,
            "builtins.bytes": bytes,
            "builtins.set": set,
        }
        allowed = {
            **_weights_only_unpickler._get_allowed_globals(),
            **builtin_globals,
            **ALLOWED_GLOBALS,
        }
        if name not in allowed:
            raise pickle.UnpicklingError(f"Unsupported global: GLOBAL {name} is not allowed")
        return allowed[name]


def load(file: str | PathLike[str], map_location: Any = "cpu", mmap: bool = False) -> Any:
    """Load `file` like `torch.load`, without executing code from it, on any PyTorch version."""
    if HAS_SAFE_LOADER:
        allow_globals()
        with open(file, "rb") as stream:
            if not stream.peek().startswith(b"PK"):
                return legacy_serialization.load(stream, map_location)
        return torch.load(file, map_location, weights_only=True, mmap=mmap)
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            if any(name.endswith("constants.pkl") for name in archive.namelist()):
                raise pickle.UnpicklingError("The file is a TorchScript program")

    def load_pickle(stream: IO[bytes], **options: Any) -> Any:
        return _RestrictedUnpickler(stream, **options).load()

    pickle_module = SimpleNamespace(
        __name__=__name__, Unpickler=_RestrictedUnpickler, load=load_pickle
    )
    return torch.load(file, map_location, pickle_module=pickle_module, weights_only=False)

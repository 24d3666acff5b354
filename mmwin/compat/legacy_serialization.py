"""PyTorch's file format from before 1.6, in which OpenMMLab publishes its checkpoints.

PyTorch 2.16 reads it only with full unpickling. The file is five pickles: three of header, the
contents, and the keys of the storages. Each storage follows as its length and its bytes.
"""

import os
import pickle
import struct
from typing import IO, Any

import torch
from torch import _weights_only_unpickler
from torch.serialization import MAGIC_NUMBER, _get_restore_location


def load(stream: IO[bytes], map_location: Any) -> Any:
    """Read the file with the unpickler of `torch.load(weights_only=True)`."""
    storages: dict[str, torch.storage.TypedStorage] = {}
    remaining_bytes, restore_location = (
        os.fstat(stream.fileno()).st_size,
        _get_restore_location(map_location),
    )

    def load_storage(saved_id: tuple[Any, ...]) -> torch.storage.TypedStorage:
        nonlocal remaining_bytes
        _, storage_type, key, location, length, view = saved_id
        if key not in storages:
            remaining_bytes -= length * storage_type.dtype.itemsize
            _check_integrity(remaining_bytes >= 0)
            zeros = torch.zeros(length, dtype=storage_type.dtype).untyped_storage()
            storages[key] = torch.storage.TypedStorage(
                wrap_storage=restore_location(zeros, location),
                dtype=storage_type.dtype,
                _internal=True,
            )
        _check_integrity(view is None and storages[key].dtype == storage_type.dtype)
        return storages[key]

    def load_next_pickle() -> Any:
        unpickler: Any = _weights_only_unpickler.Unpickler(stream, encoding="utf-8")
        unpickler.persistent_load = load_storage
        return unpickler.load()

    _check_integrity(load_next_pickle() == MAGIC_NUMBER)
    _version, _system, contents, keys = (load_next_pickle() for _ in range(4))
    _check_integrity(sorted(keys) == sorted(storages))
    for key in keys:
        target, (length,) = storages[key]._untyped_storage, struct.unpack("<q", stream.read(8))
        data = bytearray(stream.read(target.nbytes()))
        _check_integrity(len(data) == target.nbytes() == length * storages[key].dtype.itemsize)
        if data:
            target.copy_(torch.frombuffer(data, dtype=torch.uint8).untyped_storage())
    with torch.sparse.check_sparse_tensor_invariants():
        torch._utils._validate_loaded_sparse_tensors()
    return contents


def _check_integrity(is_valid: bool) -> None:
    if not is_valid:
        raise pickle.UnpicklingError("The file is not a complete checkpoint")

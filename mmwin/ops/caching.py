"""Cache index tensors that depend only on the size of a feature map."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from typing import Any, TypeVar

import torch

from mmwin.ops import backend

T = TypeVar("T")
_export_cache: dict[tuple[Any, str], Any] | None = None


@contextmanager
def share_indices() -> Iterator[None]:
    """Share index tensors among the blocks of a stage, within one call under `torch.export`."""
    global _export_cache
    previous, _export_cache = _export_cache, {}
    try:
        yield
    finally:
        _export_cache = previous


def cache_indices(build: Callable[..., T]) -> Callable[..., T]:
    """Decorate `build` with an LRU cache, which is bypassed under tracing and dispatch modes."""

    @lru_cache(maxsize=64)
    def build_cached(*args: Any) -> T:
        with torch.inference_mode(False):  # Training may reuse an index built in inference mode.
            return build(*args)

    @wraps(build)
    def lookup(*args: Any) -> T:
        if _export_cache is not None:
            # A symbolic size is unhashable, but its repr is its expression.
            key = build, repr(args)
            return (
                _export_cache[key]
                if key in _export_cache
                else _export_cache.setdefault(key, build(*args))
            )
        return (
            build(*args)
            if backend.is_tracing() or backend.is_dispatch_mode_active()
            else build_cached(*args)
        )

    lookup.cache_clear = build_cached.cache_clear  # type: ignore[attr-defined]
    return lookup

"""Window geometry, reference attention, and equivalent fast paths. Requires only torch."""

from mmwin.ops.backend import use_backend
from mmwin.ops.geometry import Geometry

__all__ = ["Geometry", "use_backend"]

"""The `triton` backend. It is imported only when selected, because Triton is optional."""

from mmwin.ops.triton.launcher import get_unsupported_reason
from mmwin.ops.triton.residual_branches import convert_to_triton

__all__ = ["convert_to_triton", "get_unsupported_reason"]

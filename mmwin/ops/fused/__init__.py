"""Fused implementations of a block, and the dispatch that selects among them.

A fast path is a pure function of tensors, whose backward pass reads only what forward saved. Any
case that is not known to be equivalent falls back to the block's modules.
"""

from mmwin.ops.fused.block_spec import build_fusion_spec
from mmwin.ops.fused.compiled import can_compile_to_sdpa, get_compilable_conv
from mmwin.ops.fused.dispatch import BackendSelection, checkpoint, choices, select_fused_forward
from mmwin.ops.fused.guards import is_unmodified

__all__ = [
    "BackendSelection",
    "build_fusion_spec",
    "can_compile_to_sdpa",
    "checkpoint",
    "choices",
    "get_compilable_conv",
    "is_unmodified",
    "select_fused_forward",
]

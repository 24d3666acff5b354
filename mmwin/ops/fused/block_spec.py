"""Determine, when a block is constructed, which fused residual branches are equivalent to it."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from mmwin.ops import attention
from mmwin.ops.fused import guards
from mmwin.ops.fused.fallback import FallbackReason
from mmwin.ops.fused.feedforward import GeluConvOp, GeluOp
from mmwin.ops.fused.residual_branch import BranchOp, ResidualBranch
from mmwin.ops.fused.window_attention import WindowAttentionOp

# The fused branches were validated against the code of SOURCE_FILES with this digest. After a code
# edit to one of these files, blocks call their modules until the fused branches implement the same
# edit and SOURCE_DIGEST is updated. Comments and docstrings do not affect the digest.
SOURCE_FILES = ("models/layers/attention.py", "models/layers/block.py", "ops/attention.py")
SOURCE_DIGEST = "970cb3a9f6fb3897"

_REFERENCE_FUNCTIONS = {name: value for name, value in vars(attention).items() if callable(value)}
_MMWIN_CLASS_NAMES = ("Block", "DropPath", "MLP", "LeFF", "WindowAttention", "CrossShapedAttention")
_TORCH_CLASSES = (nn.Linear, nn.Dropout, nn.Sequential, nn.ModuleList)


class FusedBlockSpec(NamedTuple):
    """The structure of a block at construction, and the fused branches that implement it."""

    snapshots: list[guards.ModuleSnapshot]
    branches: tuple[ResidualBranch, ResidualBranch]
    #: For each branch: weight name -> (module index in `snapshots`, parameter name).
    weights: tuple[dict[str, tuple[int, str]], ...]
    dropout_indices: list[int]  # indices in `snapshots` of the dropout layers with p > 0


def build_fusion_spec(block: Any) -> FusedBlockSpec | FallbackReason:
    """Return the spec of `block`, or the reason why it has no fused path.

    Must be called at the end of the block's constructor.
    """
    if compute_source_digest() != SOURCE_DIGEST:
        return FallbackReason(f"one of mmwin's {', '.join(SOURCE_FILES)} has been edited")
    modules = dict(guards.iter_modules(block))
    for name, module in modules.items():
        if not _is_supported_module(module):
            return FallbackReason(
                f"{name or 'the block'} is an unsupported {type(module).__name__}"
            )
    try:
        _check_types(nn.LayerNorm, block.norm1, block.norm2)
        parts = _parse_attention(block), _parse_feedforward(block)
    except (AttributeError, TypeError, ValueError):
        return FallbackReason("the block's structure does not match Swin, CSWin or Uformer")
    module_indices = {module: index for index, module in enumerate(modules.values())}
    if len(module_indices) < len(modules):
        return FallbackReason("the block uses one layer twice")
    branches, weights = [], []
    for norm, (op, layers, extra_weights) in zip((block.norm1, block.norm2), parts, strict=True):
        branches.append(ResidualBranch(norm.eps, op))
        locations = {
            weight_name: (module_indices[module], name)
            for weight_name, (module, name) in extra_weights.items()
        }
        for weight_name, layer in {"norm": norm, **layers}.items():
            locations |= {
                f"{weight_name}.{name}": (module_indices[layer], name)
                for name in ("weight", "bias")
            }
        weights.append(locations)
    dropout_indices = [
        index for module, index in module_indices.items() if type(module) is nn.Dropout and module.p
    ]
    return FusedBlockSpec(
        guards.snapshot_modules(block), (branches[0], branches[1]), tuple(weights), dropout_indices
    )


@cache
def compute_source_digest() -> str | None:
    """Return the digest of the code in `SOURCE_FILES`; None if one is unreadable or invalid."""
    package_directory = Path(__file__).parents[2]
    try:
        return hash_code(
            "\n".join((package_directory / name).read_text("utf-8") for name in SOURCE_FILES)
        )
    except (OSError, SyntaxError):
        return None


def hash_code(source: str) -> str:
    """Return a digest of `source` that ignores comments, docstrings and formatting."""
    return hashlib.sha256(" ".join(_iter_syntax(ast.parse(source))).encode()).hexdigest()[:16]


def _iter_syntax(node: object) -> Iterator[str]:
    """Serialize a syntax tree. Unlike `ast.dump`, this is the same on every Python version."""
    match node:
        case ast.Expr(ast.Constant(str())):
            pass
        case ast.AST():
            yield f"{type(node).__name__}("
            for field, value in ast.iter_fields(node):
                if children := list(_iter_syntax(value)):
                    yield from (field, *children)
            yield ")"
        case list():
            for item in node:
                yield from _iter_syntax(item)
        case _ if node is not None:
            yield repr(node)


def find_patched_function() -> str | None:
    """Return the name of a reference attention function that is patched in `SOURCE_FILES`."""
    for source in SOURCE_FILES:
        namespace = vars(sys.modules[f"mmwin.{source[:-3].replace('/', '.')}"])
        for name, function in _REFERENCE_FUNCTIONS.items():
            if namespace.get(name, function) is not function:
                return name
    return None


def _is_supported_module(module: Any) -> bool:
    cls = type(module)
    if guards.has_shadowing_attribute(module):
        return False
    if cls is nn.Conv2d:
        settings = module.stride, module.padding, module.dilation, module.padding_mode
        is_depthwise = module.weight.shape == (module.groups, 1, 3, 3)
        return is_depthwise and settings == ((1, 1), (1, 1), (1, 1), "zeros")
    if cls is nn.Softmax:
        return module.dim == -1
    if cls is nn.GELU:
        return module.approximate == "none"
    if cls is nn.LayerNorm:
        return module.bias is not None and len(module.normalized_shape) == 1
    is_mmwin_class = (
        cls.__module__.startswith("mmwin.models.") and cls.__name__ in _MMWIN_CLASS_NAMES
    )
    return is_mmwin_class or cls in _TORCH_CLASSES


def _check_types(cls: type, *layers: nn.Module) -> None:
    if any(type(layer) is not cls for layer in layers):
        raise ValueError(f"`layers` must all be of type {cls.__name__}.")


#: A branch's op, its layers by name, and its other weights as (module, parameter name).
_BranchParts = tuple[BranchOp, dict[str, nn.Module], dict[str, tuple[nn.Module, str]]]


def _parse_attention(block: Any) -> _BranchParts:
    # Swin wraps its attention in a Sequential, to match the upstream parameter names.
    attn: Any
    (attn,) = block.attn if type(block.attn) is nn.Sequential else [block.attn]
    layers = {"fc1": attn.qkv, "fc2": attn.proj}
    _check_types(nn.Linear, *layers.values())
    _check_types(nn.Softmax, attn.softmax)
    _check_types(nn.Dropout, attn.attn_drop, getattr(attn, "proj_drop", attn.attn_drop))
    if type(attn).__name__ == "CrossShapedAttention":
        _check_types(nn.Conv2d, *attn.lepe)
        layers |= {f"lepe{i}": conv for i, conv in enumerate(attn.lepe)}
        return WindowAttentionOp(attn.geometries, attn.heads, attn.scale, False), layers, {}
    extra_weights = {"table": "relative_position_bias_table", "modulator": "modulator"}
    extra_weights = {
        weight_name: name for weight_name, name in extra_weights.items() if name in attn._parameters
    }
    modulated = "modulator" in extra_weights
    pads_input = not (attn.geometry.mask_padding or attn.geometry.is_global)
    if modulated and pads_input:
        raise ValueError("A modulator requires `geometry.mask_padding=True`.")
    op = WindowAttentionOp((attn.geometry,), attn.heads, attn.scale, pads_input, modulated)
    return op, layers, {weight_name: (attn, name) for weight_name, name in extra_weights.items()}


def _parse_feedforward(block: Any) -> _BranchParts:
    ffn = block.ffn
    if type(ffn).__name__ == "LeFF":
        _check_types(nn.Linear, ffn.fc1, ffn.fc2)
        _check_types(nn.Conv2d, ffn.dwconv)
        _check_types(nn.GELU, ffn.act)
        return GeluConvOp(), {"fc1": ffn.fc1, "conv": ffn.dwconv, "fc2": ffn.fc2}, {}
    (fc1, act, drop1), fc2, drop2 = ffn.layers
    _check_types(nn.Linear, fc1, fc2)
    _check_types(nn.GELU, act)
    _check_types(nn.Dropout, drop1, drop2)
    return GeluOp(), {"fc1": fc1, "fc2": fc2}, {}

"""Export a graph with `torch.export`, on PyTorch 2.10 and later."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import sympy
import torch
import torch.nn.functional as F
from onnx_ir.passes import common as passes
from onnxscript import ir, opset18, optimizer
from torch import Tensor, nn
from torch.fx.experimental import _config
from torch.overrides import TorchFunctionMode

from mmwin.export.rewrites import adaptive_avg_pool2d, gelu
from mmwin.export.wrappers.base import ExportWrapper, Tensors
from mmwin.ops.caching import share_indices

OPSET = 18
REWRITES: dict[Any, Callable[..., Tensor]] = {
    F.adaptive_avg_pool2d: adaptive_avg_pool2d,
    F.gelu: gelu,
}
InputShape = tuple[int, int, int]  # batch, height and width
PROBE_SIDES = sorted(
    {side + offset for side in (2**exponent for exponent in range(14)) for offset in (0, 1)}
)
PROBE_SHAPES: list[InputShape] = sorted(
    [
        *((batch, 33, 33) for batch in (1, 2, 3, 17)),
        *((1, side, side) for side in PROBE_SIDES if side < 1100),
        *((1, side, 33) for side in PROBE_SIDES),
        *((1, 33, side) for side in PROBE_SIDES),
    ],
    key=lambda shape: (shape[1] * shape[2] * shape[0], shape),
)


def export_graph(
    wrapper: ExportWrapper, inputs: Tensors, dynamic_axes: dict[int, str]
) -> tuple[bytes, list[InputShape]]:
    """Return the serialized ONNX model, and input shapes that take other Python branches.

    Args:
        wrapper: The module to export.
        inputs: Example images `(N, C, H, W)`, followed by the values of `wrapper.options`.
        dynamic_axes: The names of the images' dynamic axes, by index.
    """
    dynamic_dims = dict.fromkeys(dynamic_axes, torch.export.Dim.DYNAMIC)
    # While this logger has a handler, PyTorch extracts a stack trace for each shape guard.
    without_trace_log: Any = patch.object(logging.getLogger("torch.__trace"), "handlers", [])
    # Without this setting, PyTorch specializes the graph for dimensions of size 1.
    with without_trace_log, _config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        program = torch.export.export(
            RewrittenModule(wrapper).eval(),
            (inputs[0], inputs[1:]),
            dynamic_shapes=(dynamic_dims, (None,) * len(wrapper.options)),
            strict=False,
        )
        guard_violating_shapes = _find_guard_violating_shapes(program)
        onnx_program = torch.onnx.export(
            program,
            input_names=["images", *wrapper.options],
            output_names=list(wrapper.outputs),
            opset_version=OPSET,
            custom_translation_table={torch.ops.aten.mul.Scalar: _translate_scalar_multiply},
            optimize=False,
            verbose=False,
        )
    assert onnx_program is not None
    model: Any = onnx_program.model
    _simplify_model(model)
    for value in (model.graph.inputs[0], *model.graph.outputs):
        value.shape = shape = value.shape.copy()
        for axis, name in wrapper.outputs.get(value.name, dynamic_axes).items():
            shape[axis] = name
    return onnx_program.model_proto.SerializeToString(), guard_violating_shapes


class RewrittenModule(nn.Module):
    """Runs an `ExportWrapper` with the operators in `REWRITES` replaced."""

    def __init__(self, wrapper: ExportWrapper) -> None:
        super().__init__()
        self.inner = wrapper

    def forward(self, images: Tensor, options: Tensors) -> Tensors:
        with RewriteMode(), share_indices():
            return self.inner(images, *options)


class RewriteMode(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return REWRITES.get(func, func)(*args, **kwargs or {})


def _simplify_model(model: ir.Model) -> None:
    """Run the exporter's optimizer without its rewrite rules, which take minutes on CSWin."""
    optimizer.inline(model)
    optimizer.fold_constants(model, onnx_shape_inference=True)
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
        passes.OutputFixPass(),
        passes.NameFixPass(),
    )(model)


def _translate_scalar_multiply(x: Any, factor: Any) -> Any:
    """Replace onnxscript's translation, which fails if `factor` is a symbolic size."""
    if not isinstance(factor, ir.Value):
        factor = opset18.Constant(value=ir.tensor(factor, dtype=x.dtype))  # type: ignore[arg-type]
    factor = opset18.Cast(factor, to=x.dtype)
    return opset18.Mul(x, factor)


def _find_guard_violating_shapes(program: torch.export.ExportedProgram) -> list[InputShape]:
    """Return a small input shape that violates each of `program`'s shape guards.

    The ONNX model does not keep the guards, so it must be verified at these shapes.
    """
    [images] = program.graph.find_nodes(op="placeholder", target="images")
    batch, _, height, width = images.meta["val"].shape
    if not isinstance(height, torch.SymInt):
        return []
    symbols = [
        size.node.expr if isinstance(size, torch.SymInt) else None
        for size in (batch, height, width)
    ]
    shapes: list[InputShape] = []
    shape_env: Any = height.node.shape_env
    for guard in dict.fromkeys(guard.expr for guard in shape_env.guards):
        for shape in (*shapes, *PROBE_SHAPES):
            with suppress(ZeroDivisionError):  # The shape violates an earlier guard.
                if not guard.xreplace(dict(zip(symbols, map(sympy.Integer, shape), strict=True))):
                    shapes.append(shape)
                    break
    return sorted(set(shapes))

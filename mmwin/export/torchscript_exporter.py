"""Export a graph with the TorchScript exporter, on PyTorch before 2.10.

The tracer silently turns every size that Python reads into a constant. Each such read therefore
becomes a guard that the ONNX model checks at run time.
"""

import inspect
import io
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mmwin.export.rewrites import adaptive_avg_pool2d
from mmwin.export.wrappers.base import ExportWrapper, Tensors

OPSET = 17


def export_graph(
    wrapper: ExportWrapper, inputs: Tensors, dynamic_axes: dict[int, str]
) -> tuple[bytes, list[tuple]]:
    """Return the serialized ONNX model, and no shapes to verify: it checks its own guards.

    The arguments are those of `dynamo_exporter.export_graph`.
    """
    has_dynamo_parameter = "dynamo" in inspect.signature(torch.onnx.export).parameters
    exporter_options: dict[str, Any] = {"dynamo": False} if has_dynamo_parameter else {}
    buffer: Any = io.BytesIO()
    torch.onnx.export(
        GuardedModule(wrapper).eval(),
        inputs,
        buffer,
        input_names=["images", *wrapper.options],
        output_names=list(wrapper.outputs),
        dynamic_axes={"images": dynamic_axes, **wrapper.outputs},
        opset_version=OPSET,
        **exporter_options,
    )
    return buffer.getvalue(), []


class GuardedModule(nn.Module):
    """Runs an `ExportWrapper`, and fails on inputs that violate a guard of its trace."""

    def __init__(self, wrapper: ExportWrapper) -> None:
        super().__init__()
        self.wrapper, self.unsupported_size = wrapper, ShapeAssertion()

    def forward(self, *inputs: Tensor) -> Tensors:
        with GuardRecordingMode() as recording:
            outputs = self.wrapper(*inputs)
        violation_count = sum(violation.long().sum() for violation in recording.violations)
        return tuple(self.unsupported_size(output, violation_count) for output in outputs)


class ShapeAssertion(nn.Module):
    """Fails if `violation_count` > 0. ONNX has no assertion, but rejects an invalid `Expand`."""

    def forward(self, x: Tensor, violation_count: int) -> Tensor:
        return x + torch.zeros(2).expand(2 + violation_count).sum().to(x.dtype)


class GuardRecordingMode(TorchFunctionMode):
    """Applies `REWRITES`, and records a guard for each value that Python reads from a tensor."""

    def __init__(self) -> None:
        super().__init__()
        self.violations: list[Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = REWRITES.get(func, func)(*args, **kwargs or {})
        match getattr(func, "__name__", None):
            case "__bool__":
                self.violations.append(args[0].bool().long() != int(result))
            case "__index__" if torch.__version__ < "2.10":
                pass  # Older operators call it on their arguments, which bakes in no constant.
            case "__int__" | "__index__":
                self.violations.append(args[0].long() != result)
            case "__float__" | "item" | "tolist":
                self.violations.append(args[0] != torch.tensor(result))
            case "__len__":
                self.violations.append(args[0].shape[0] != int(result))
        return result


def _unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Use `reshape`, because the exporter makes the shape of `unflatten`'s result constant."""
    dim %= x.ndim
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim + 1 :])


def _index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Copy entire rows, with one index per row instead of one per element."""
    return x.index_put((index,), source) if dim == 0 else x.index_copy(dim, index, source)


REWRITES: dict[Any, Callable[..., Tensor]] = {
    Tensor.unflatten: _unflatten,
    Tensor.index_copy: _index_copy,
    F.adaptive_avg_pool2d: adaptive_avg_pool2d,
}

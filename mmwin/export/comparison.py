"""Compare an exported model's output tensors in ONNX Runtime with PyTorch's."""

from collections.abc import Iterable

import torch

from mmwin.errors import get_first_line
from mmwin.export.wrappers.base import ExportWrapper, Tensors


class OutputMismatchError(Exception):
    """The ONNX model fails, or its outputs differ from PyTorch's, at an input shape."""

    def __init__(self, shape: tuple[int, ...], cause: Exception) -> None:
        reason = get_first_line(cause)
        shape_text = "×".join(map(str, shape))
        super().__init__(f"it fails in ONNX Runtime at input shape {shape_text}: {reason}")


class OnnxSession:
    """An ONNX Runtime CPU session with the call signature of its `ExportWrapper`."""

    def __init__(self, model_bytes: bytes, wrapper: ExportWrapper) -> None:
        import onnxruntime

        session_options = onnxruntime.SessionOptions()
        session_options.log_severity_level = 4  # Errors are also raised as exceptions.
        session_options.intra_op_num_threads = torch.get_num_threads()
        self.session = onnxruntime.InferenceSession(
            model_bytes, session_options, ["CPUExecutionProvider"]
        )
        self.input_names = ["images", *wrapper.options]

    def __call__(self, *inputs: torch.Tensor) -> Tensors:
        feed = {name: value.numpy() for name, value in zip(self.input_names, inputs, strict=False)}
        return tuple(map(torch.from_numpy, self.session.run(None, feed)))


def compare_outputs(
    model_bytes: bytes,
    wrapper: ExportWrapper,
    shapes: Iterable[tuple[int, ...]],
    optional_shapes: Iterable[tuple[int, ...]],
) -> dict[tuple[int, ...], float]:
    """Return the largest difference from PyTorch by NCHW input shape.

    Args:
        model_bytes: The serialized ONNX model.
        wrapper: The module that it was exported from.
        shapes: The (batch size, height, width) of each input to compare.
        optional_shapes: Further shapes, which are skipped if PyTorch fails on them and are not
            in the result.

    Raises:
        OutputMismatchError: The ONNX model fails or exceeds the tolerance.
    """
    min_side = wrapper.min_checked_side
    optional_shapes = dict.fromkeys(
        (batch_size, max(height, min_side), max(width, min_side))
        for batch_size, height, width in optional_shapes
    )
    session: OnnxSession | None = None
    errors: dict[tuple[int, ...], float] = {}
    for is_optional, (batch_size, *size) in [
        *((False, shape) for shape in shapes),
        *((True, shape) for shape in optional_shapes),
    ]:
        images = wrapper.create_random_input(batch_size, wrapper.channels, *size)
        for options in wrapper.get_check_options()[: 1 if errors else None]:
            try:
                expected = wrapper.compute_reference(images, *options)
            except Exception:
                if is_optional:
                    continue
                raise
            try:
                session = session or OnnxSession(model_bytes, wrapper)
                error = wrapper.compute_difference(session(images, *options), expected)
            except Exception as cause:  # ONNX Runtime's errors share no base class.
                raise OutputMismatchError(tuple(images.shape), cause) from cause
            if not is_optional:
                errors[tuple(images.shape)] = max(error, errors.get(tuple(images.shape), 0))
    return errors

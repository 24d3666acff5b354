"""Export a model to ONNX, compare it with PyTorch, and write the file only if they match."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mmwin.errors import InvalidArgumentError, MissingPackageError, get_first_line
from mmwin.export.comparison import OutputMismatchError, compare_outputs
from mmwin.export.metadata import build_metadata, replace_metadata
from mmwin.export.quantization import QuantizationResult, load_samples, quantize_model
from mmwin.export.verification import verify_predictions
from mmwin.export.wrappers.backbone import BackboneExportWrapper
from mmwin.export.wrappers.base import ExportWrapper
from mmwin.ops import use_backend
from mmwin.predict.inputs import Paths
from mmwin.tasks import TASKS
from mmwin.utils.model import get_backbone
from mmwin.utils.output_ownership import create_output_file
from mmwin.utils.process import suppress_warnings

# (batch size, height, width). No stride or window size divides these sides, and the second shape
# is smaller than the last stage's window.
EXTRA_CHECK_SHAPES = ((1, 250, 333), (3, 67, 45))
# PyTorch 2.10 treats a window count of 1 as static. From this size on, every stage has several.
MIN_MULTI_WINDOW_SIDE = 416
HAS_DYNAMO_EXPORTER = torch.__version__ >= "2.10"


@dataclass(frozen=True)
class ExportResult:
    """Describes an exported file. `errors` is the largest difference from PyTorch by shape."""

    outputs: list[str]
    metadata: dict[str, Any]
    errors: dict[tuple[int, ...], float]
    supports_batches: bool
    int8: QuantizationResult | None = None
    """The result of quantization, if requested. The file is int8 only if it `is_accepted`."""
    image_errors: dict[tuple[int, ...], float] = field(default_factory=dict)
    """The largest difference from the checkpoint's result, by the image file's height and width."""


def export_onnx(
    model: nn.Module,
    path: str | Path,
    *,
    size: Sequence[int] = (224, 224),
    fixed: bool = False,
    backbone: bool = False,
    int8: Paths | None = None,
) -> ExportResult:
    """Write a detector, a segmentor, a classifier, a restorer or a backbone to a new ONNX file.

    Args:
        model: A model from `load_model`, or a bare network. It is not modified.
        path: The output file. It must end in .onnx and must not exist.
        size: The (height, width) at which the file is verified first.
        fixed: Accept only one image of `size`, with static shapes, instead of any size.
        backbone: Export only the feature maps of the model's backbone.
        int8: Image files or directories on which to calibrate and evaluate quantization.

    Raises:
        InvalidArgumentError: An argument is invalid, or the export does not reproduce `model`.
    """
    path = Path(path).expanduser()
    if path.suffix.lower() != ".onnx":
        raise InvalidArgumentError(f"The output path must end in .onnx, got {path}.")
    if len(size) != 2 or min(size) < 1:
        raise InvalidArgumentError(f"`size` must be a positive height and width, got {size}.")
    required_packages = ["onnx", "onnxruntime", *(["onnxscript"] if HAS_DYNAMO_EXPORTER else [])]
    if missing_packages := [name for name in required_packages if not find_spec(name)]:
        raise MissingPackageError(
            f"Export needs more packages. Run: pip install {' '.join(missing_packages)}"
        )

    hint = "`backbone` exports only the feature maps."
    hint = hint if fixed else f"`fixed` exports for one `size`, and {hint}"
    # The exporters emit many irrelevant warnings, and the result is verified anyway.
    with (
        create_output_file(path) as temporary_path,
        torch.no_grad(),
        use_backend("reference"),
        suppress_warnings(),
    ):
        wrapper = create_export_wrapper(model, backbone)
        if fixed:
            wrapper.fix_shapes()
        metadata = build_metadata(model, wrapper)
        samples = load_samples(int8, wrapper, metadata) if int8 else []
        if fixed and any(sample.shape[2:] != tuple(size) for sample in samples):
            raise InvalidArgumentError(
                f"The `int8` images are not resized to `size` {size}. Omit `fixed`."
            )
        shapes = [(1, *size), *([] if fixed else EXTRA_CHECK_SHAPES)]
        shapes = [
            (batch_size if wrapper.supports_batches else 1, *sides) for batch_size, *sides in shapes
        ]
        try:
            model_bytes, optional_shapes = _export_graph(wrapper, size, fixed)
            model_bytes = _finalize_model(model_bytes, wrapper, metadata)
            errors = compare_outputs(model_bytes, wrapper, shapes, optional_shapes)
        except OutputMismatchError as error:
            raise InvalidArgumentError(
                f"{path} was not written, because {error}. {hint}"
            ) from error
        except Exception as error:  # A third-party head can raise any exception.
            reason = get_first_line(_get_root_cause(error))[:300]
            raise InvalidArgumentError(
                f"Cannot export this {type(model).__name__} for {path}: {reason}. {hint}"
            ) from error
        fixed_size = tuple(size) if fixed else None
        image_errors = verify_predictions(model, wrapper, model_bytes, metadata, fixed_size)
        quantization = None
        if samples:
            quantized_bytes, quantization = quantize_model(model_bytes, wrapper, samples)
            model_bytes = quantized_bytes if quantization.is_accepted else model_bytes
        temporary_path.write_bytes(model_bytes)
    supports_batches = wrapper.supports_batches and not fixed
    return ExportResult(
        list(wrapper.outputs), metadata, errors, supports_batches, quantization, image_errors
    )


def create_export_wrapper(model: nn.Module, backbone: bool = False) -> ExportWrapper:
    """Wrap `model`, or only its backbone, in the `ExportWrapper` of its task."""
    module = get_backbone(model) if backbone else model
    wrapper_classes = [task.get_export_wrapper_class() for task in TASKS.values()]
    wrapper_classes.append(BackboneExportWrapper)
    for wrapper_class in wrapper_classes:
        if wrapper_class.supports_model(module):
            return wrapper_class(module)
    raise InvalidArgumentError(
        f"Cannot export a {type(module).__name__}, only detectors, segmentors, classifiers, "
        "restorers and backbones."
    )


def _export_graph(
    wrapper: ExportWrapper, size: Sequence[int], fixed: bool
) -> tuple[bytes, list[tuple]]:
    if HAS_DYNAMO_EXPORTER:
        from mmwin.export.dynamo_exporter import export_graph
    else:
        from mmwin.export.torchscript_exporter import export_graph
    dynamic_axes = {} if fixed else {2: "height", 3: "width"}
    if wrapper.supports_batches and not fixed:
        dynamic_axes[0] = "batch"
    elif HAS_DYNAMO_EXPORTER and not fixed:
        size = [max(side, MIN_MULTI_WINDOW_SIDE) for side in size]
    images = wrapper.create_random_input(2 if 0 in dynamic_axes else 1, wrapper.channels, *size)
    return export_graph(wrapper, (images, *wrapper.get_check_options()[0]), dynamic_axes)


def _finalize_model(model_bytes: bytes, wrapper: ExportWrapper, metadata: dict[str, Any]) -> bytes:
    """Add what neither exporter can: metadata, input defaults and the last NMS's output limit."""
    import onnx
    from onnx.numpy_helper import from_array

    model = onnx.load_from_string(model_bytes)
    replace_metadata(model, metadata)
    constants = dict(wrapper.options)
    if wrapper.max_detections:
        *_, last_nms = (node for node in model.graph.node if node.op_type == "NonMaxSuppression")
        last_nms.input[2] = "max_detections"
        constants["max_detections"] = torch.tensor([wrapper.max_detections])
    model.graph.initializer.extend(
        from_array(value.numpy(), name) for name, value in constants.items()
    )
    return model.SerializeToString()


def _get_root_cause(error: BaseException) -> BaseException:
    return _get_root_cause(error.__cause__) if error.__cause__ else error

"""Quantize an ONNX model to int8, and compare its size, speed and predictions with float32."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from typing import Any

import torch

from mmwin.errors import InvalidArgumentError
from mmwin.export.comparison import OnnxSession
from mmwin.export.wrappers.base import ExportWrapper
from mmwin.images import is_image
from mmwin.predict.inputs import Paths, find_inputs
from mmwin.preparation import load_pixels, prepare

MAX_IMAGES = 32
MIN_AGREEMENT = 0.9
MIN_CHANNELS = 64
"""Convolutions with fewer channels stay in float32: they are cheap and produce the outputs."""


@dataclass(frozen=True)
class QuantizationResult:
    """The comparison of the two models. Each pair is (float32, int8)."""

    megabytes: tuple[float, float]
    seconds: tuple[float, float]
    agreement: float
    image_count: int
    """The number of images with a prediction to compare. With none, `agreement` is 0."""

    @property
    def is_accepted(self) -> bool:
        """Whether the int8 model is faster and reaches `MIN_AGREEMENT`."""
        is_faster = self.seconds[1] < self.seconds[0]
        return self.image_count > 0 and self.agreement >= MIN_AGREEMENT and is_faster


def load_samples(
    sources: Paths, wrapper: ExportWrapper, metadata: dict[str, Any]
) -> list[torch.Tensor]:
    """Return the inputs for up to `MAX_IMAGES` images, spread evenly over those in `sources`."""
    paths = [path for path in find_inputs(sources).names if is_image(path)]
    if len(paths) < 2 or "mean" not in metadata:
        raise InvalidArgumentError(
            f"`int8` needs at least two images, for calibration and for comparison, and a model "
            f"with a data preprocessor. Got {len(paths)} image(s)."
        )
    sample_count = min(len(paths), MAX_IMAGES)
    return [
        _load_sample(paths[index * len(paths) // sample_count], wrapper, metadata)
        for index in range(sample_count)
    ]


def _load_sample(path: Path, wrapper: ExportWrapper, metadata: dict[str, Any]) -> torch.Tensor:
    pixels = load_pixels(path, metadata)
    tile = slice(metadata.get("tile_size"))
    return torch.from_numpy(prepare(wrapper.convert_pixels(pixels[tile, tile]), metadata)[0])


def quantize_model(
    model_bytes: bytes, wrapper: ExportWrapper, samples: Sequence[torch.Tensor]
) -> tuple[bytes, QuantizationResult]:
    """Return the serialized int8 model, and its comparison with `model_bytes`.

    The even-indexed `samples`, each `(1, C, H, W)`, calibrate it, and the others are compared.
    Signed weights are faster, but use only 7 bits, because with 8 the sums of products overflow
    on x86 CPUs without VNNI. If their agreement is too low, unsigned 8-bit weights are used.
    """
    for signed in (True, False):
        quantized_bytes = _run_quantizer(model_bytes, samples[::2], signed)
        result = _compare_models(model_bytes, quantized_bytes, wrapper, samples[1::2])
        if result.agreement >= MIN_AGREEMENT or not result.image_count:
            break
    return quantized_bytes, result


def _compare_models(
    model_bytes: bytes,
    quantized_bytes: bytes,
    wrapper: ExportWrapper,
    samples: Sequence[torch.Tensor],
) -> QuantizationResult:
    sessions = OnnxSession(model_bytes, wrapper), OnnxSession(quantized_bytes, wrapper)
    times: tuple[list[float], ...] = [], []
    agreements = []
    for images in samples:
        outputs = []
        for session, session_times in zip(sessions, times, strict=True):
            start = time.perf_counter()
            outputs.append(session(images, *wrapper.get_prediction_options()))
            session_times.append(time.perf_counter() - start)
        if not math.isnan(agreement := wrapper.compute_agreement(*outputs)):
            agreements.append(agreement)
    megabytes = len(model_bytes) / 1e6, len(quantized_bytes) / 1e6
    seconds = median(times[0]), median(times[1])
    return QuantizationResult(megabytes, seconds, mean(agreements or [0.0]), len(agreements))


def _run_quantizer(model_bytes: bytes, samples: Sequence[torch.Tensor], signed: bool) -> bytes:
    """Quantize convolutions statically, calibrated on `samples`, and linear layers dynamically."""
    import onnx
    from onnxruntime import quantization, set_default_logger_severity

    set_default_logger_severity(3)  # The only way to suppress the calibration's log messages.

    class CalibrationReader(quantization.CalibrationDataReader):
        feeds = ({"images": images.numpy()} for images in samples)

        def get_next(self) -> Any:
            return next(self.feeds, None)

    model = onnx.load_from_string(model_bytes)
    shapes = {weight.name: weight.dims for weight in model.graph.initializer}
    wide_convolutions = [
        node.name
        for node in model.graph.node
        if node.op_type == "Conv" and min(shapes.get(node.input[1], [0])[:2]) >= MIN_CHANNELS
    ]
    weight_type = quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8
    weight_options = dict(weight_type=weight_type, reduce_range=signed, per_channel=True)
    with TemporaryDirectory() as directory:
        path = Path(directory, "model.onnx")
        path.write_bytes(model_bytes)
        if wide_convolutions:
            quantization.quantize_static(
                path,
                path,
                CalibrationReader(),
                op_types_to_quantize=["Conv"],
                nodes_to_quantize=wide_convolutions,
                activation_type=quantization.QuantType.QUInt8,
                **weight_options,
            )
        quantization.quantize_dynamic(path, path, ["MatMul"], **weight_options)
        quantized_model = onnx.load(path)
    del quantized_model.metadata_props[:]  # The quantizer adds entries of its own.
    quantized_model.metadata_props.extend(model.metadata_props)
    return quantized_model.SerializeToString()

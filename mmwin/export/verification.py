"""Compare the checkpoint's prediction with the ONNX file's, from an image file to the result."""

import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np

from mmwin.errors import InvalidArgumentError, MmwinError, get_first_line
from mmwin.export.wrappers.base import ExportWrapper
from mmwin.predict.backends.base import InferenceBackend
from mmwin.predict.backends.onnxruntime import OnnxRuntimeBackend
from mmwin.predict.backends.pytorch.backend import TorchBackend
from mmwin.structures.results.base import PredictionResult

IMAGE_SIZES = ((131, 197), (150, 101))
"""(height, width) of a landscape and a portrait image. No side is a multiple of a stride."""


def verify_predictions(
    model: Any,
    wrapper: ExportWrapper,
    model_bytes: bytes,
    metadata: dict[str, Any],
    fixed_size: tuple[int, ...] | None,
) -> dict[tuple[int, ...], float]:
    """Return the largest difference between the two results, by image height and width.

    Args:
        model: The model to export. Nothing is compared unless it can predict an image file.
        wrapper: The part of `model` that was exported.
        model_bytes: The serialized ONNX model.
        metadata: The metadata in `model_bytes`.
        fixed_size: The file's only input size, if it has one. Images that the test pipeline
            resizes to another size are skipped.

    Raises:
        InvalidArgumentError: The results differ, or a prediction fails.
    """
    if not _can_predict(model, wrapper):
        return {}
    differences = {}
    with TemporaryDirectory() as directory:
        onnx_path = Path(directory, "model.onnx")
        onnx_path.write_bytes(model_bytes)
        onnx_backend = OnnxRuntimeBackend(onnx_path, "cpu")
        torch_backend = TorchBackend(copy.deepcopy(model).cpu().float().eval())
        for size in (fixed_size, *IMAGE_SIZES) if fixed_size else IMAGE_SIZES:
            image_path = _write_image(Path(directory), size, metadata)
            try:
                try:
                    actual = predict_file(onnx_backend, image_path)
                except MmwinError:
                    if fixed_size:
                        continue
                    raise
                expected = predict_file(torch_backend, image_path)
                differences[size] = wrapper.compute_difference(
                    wrapper.get_result_tensors(actual), wrapper.get_result_tensors(expected)
                )
            except Exception as error:  # Upstream transforms and heads can raise any exception.
                raise InvalidArgumentError(
                    f"The ONNX file was not written, because its prediction for a {size[1]}×"
                    f"{size[0]} image cannot be matched with the checkpoint's "
                    f"({type(error).__name__}: {get_first_line(error)}). Check the config's test "
                    "pipeline, data_preprocessor, head and test_cfg, or export with `backbone`."
                ) from error
    return differences


def predict_file(backend: InferenceBackend, path: Path) -> PredictionResult:
    """Return the result that a `Predictor` computes. A detector keeps boxes of any score."""
    score_thr = 0.0 if backend.task.name == "detection" else None
    inferencer = backend.task.get_inferencer_class()(backend, score_thr, False)
    pixels = backend.read_image(path)
    return inferencer.predict(pixels, inferencer.prepare(pixels))


def _can_predict(model: Any, wrapper: ExportWrapper) -> bool:
    if wrapper.task == "backbone" or not hasattr(model, "pipeline"):
        return False
    if wrapper.task == "restoration":
        return wrapper.channels in (1, 3)
    return bool(model.pipeline.transforms)


def _write_image(directory: Path, size: tuple[int, ...], metadata: dict[str, Any]) -> Path:
    """Write noise with the channels, the dtype and the value range that the model expects."""
    pixel_format, channels = metadata.get("pixel_format") or {}, metadata["channels"]
    dtype, low, high = pixel_format.get("dtype", "uint8"), 0, 255
    if dtype != "uint8":
        low, high = pixel_format["low"][:channels], pixel_format["high"][:channels]
    pixels = np.random.default_rng(0).uniform(low, high, (*size, channels)).astype(dtype)
    decoder = metadata.get("decoder")
    if decoder != "tifffile" and dtype == "uint8" and (decoder or channels in (1, 3)):
        path = directory / "image.png"
        path.write_bytes(cv2.imencode(".png", pixels)[1].tobytes())
        return path

    import tifffile

    path = directory / "image.tif"
    if channels == 1:
        tifffile.imwrite(path, pixels[..., 0])
    else:
        tifffile.imwrite(path, pixels, photometric="minisblack", planarconfig="contig")
    return path

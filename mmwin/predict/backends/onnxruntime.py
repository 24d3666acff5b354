"""The ONNX Runtime backend, for files from `mmwin export`. It does not import PyTorch."""

import json
import os
import re
import warnings
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from mmwin.errors import InvalidArgumentError, MissingPackageError, MmwinError, get_first_line
from mmwin.images import PixelFormat
from mmwin.predict.backends.base import InferenceBackend, ModelOutputs, PreparedInput
from mmwin.preparation import load_pixels, pad_inputs, prepare
from mmwin.tasks import TASKS
from mmwin.utils.process import count_usable_cores

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
DEVICE_PATTERN = re.compile(r"(?P<type>cpu|cuda)(:(?P<index>[0-9]+))?")
QUANTIZER_NAME = "onnx.quantize"
"""The `producer_name` that ONNX Runtime's quantizer writes."""


class OnnxRuntimeBackend(InferenceBackend):
    """Runs an exported ONNX file. `model` is the `onnxruntime.InferenceSession`."""

    def __init__(self, path: Path, device: str | None) -> None:
        self.model = _load_session(path, device)
        metadata = _read_metadata(self.model)
        tasks = {task.name: task for task in TASKS.values()}
        if metadata.get("task") not in tasks:
            raise MmwinError(
                f"{path} contains only a backbone, or was not exported by this version of mmwin. "
                "Export it again with `mmwin export`, without --backbone."
            )
        self.task = tasks[metadata["task"]]
        self.settings = metadata["dataset_meta"] | metadata
        pixel_format = metadata.get("pixel_format")
        self.pixel_format = PixelFormat(**pixel_format) if pixel_format else None
        self.output_names = [output.name for output in self.model.get_outputs()]
        inputs = [*self.model.get_inputs(), *self.model.get_overridable_initializers()]
        self.has_score_thr_input = any(node.name == "score_thr" for node in inputs)

    def read_image(self, path: Path) -> np.ndarray:
        if not self.settings.get("decoder"):
            return super().read_image(path)
        return self.convert_pixels(load_pixels(path, self.settings), path)

    def prepare(self, pixels: np.ndarray) -> PreparedInput:
        images, scale = prepare(pixels, self.settings)
        return PreparedInput(images, images.shape[2:], scale)

    def run(self, inputs: np.ndarray, score_thr: float | None = None) -> ModelOutputs:
        if slide := self.settings.get("slide"):
            padded = pad_inputs(inputs, **slide["padding"]) if "padding" in slide else inputs
            logits = self._run_sliding_window(padded, slide["crop_size"], slide["stride"])
            return dict(logits=logits[..., : inputs.shape[2], : inputs.shape[3]])
        feed = dict(images=self._validate_input(inputs))
        if self.has_score_thr_input and score_thr is not None:
            feed["score_thr"] = np.array([score_thr], np.float32)
        return dict(zip(self.output_names, self.model.run(None, feed), strict=True))

    def _validate_input(self, images: np.ndarray) -> np.ndarray:
        """Check (N, C, H, W) `images` against a fixed input size, and make them contiguous."""
        height, width = self.model.get_inputs()[0].shape[2:]
        if isinstance(height, int) and images.shape[2:] != (height, width):
            raise MmwinError(
                f"The preprocessed image is {images.shape[3]}×{images.shape[2]}, but the ONNX file "
                f"accepts only {width}×{height}. Export it without --fixed."
            )
        return np.ascontiguousarray(images)

    def _run_sliding_window(
        self, images: np.ndarray, crop_size: list[int], stride: list[int]
    ) -> np.ndarray:
        """Return the logits averaged over sliding windows, as in MMSegmentation's slide mode."""
        size = images.shape[2:]
        starts = (
            [*range(0, length - crop, step), max(length - crop, 0)]
            for length, crop, step in zip(size, crop_size, stride, strict=True)
        )
        logit_sum, counts = np.zeros(0), np.zeros(size, np.float32)
        for top, left in product(*starts):
            window = ..., slice(top, top + crop_size[0]), slice(left, left + crop_size[1])
            [logits] = self.model.run(None, dict(images=self._validate_input(images[window])))
            if not logit_sum.size:
                logit_sum = np.zeros((*logits.shape[:2], *size), np.float32)
            logit_sum[window] += logits
            counts[window] += 1
        return logit_sum / counts


def _load_session(path: Path, device: str | None) -> Any:
    if not find_spec("onnxruntime"):
        raise MissingPackageError(f"{path} needs ONNX Runtime. Run: pip install onnxruntime")
    import onnxruntime

    if not path.is_file():
        raise MmwinError(f"{path} is not a file. Pass the output file of `mmwin export`.")
    has_cuda = CUDA_PROVIDER in onnxruntime.get_available_providers()
    match = DEVICE_PATTERN.fullmatch(str(device if device is not None else "cuda"))
    if not match:
        raise InvalidArgumentError(
            f"`device` must be cpu, cuda or cuda:N for an ONNX file, got {str(device)!r}."
        )
    if match["type"] == "cpu" or (device is None and not has_cuda):
        return _create_cpu_session(path)
    if has_cuda:
        try:
            return _create_cuda_session(path, int(match["index"] or 0))
        except Exception as error:  # ONNX Runtime's errors share no base class.
            reason = get_first_line(error).rstrip(".")
        session = _create_cpu_session(path)  # Raises if the file is the cause, not the device.
        if device is None:
            warnings.warn(f"{path} runs on the CPU, since CUDA failed: {reason}.", stacklevel=2)
            return session
        hint = "Check the GPU index, the driver and the CUDA libraries of onnxruntime-gpu"
    else:
        reason = f"this build of ONNX Runtime has no {CUDA_PROVIDER}"
        hint = "Install onnxruntime-gpu in place of onnxruntime"
    raise InvalidArgumentError(
        f"Cannot run {path} on the device {str(device)!r}: {reason}. "
        f"{hint}, or set `device` to cpu."
    )


def _create_cpu_session(path: Path) -> Any:
    try:
        return _create_session(path, [CPU_PROVIDER])
    except Exception as error:  # ONNX Runtime's errors share no base class.
        reason = get_first_line(error)
        raise MmwinError(f"Cannot load {path}: {reason} Copy or export it again.") from error


def _create_cuda_session(path: Path, device_index: int) -> Any:
    import onnxruntime

    if hasattr(onnxruntime, "preload_dlls"):  # Finds CUDA libraries that pip installed; from 1.21.
        onnxruntime.preload_dlls()
    # The CPU provider stays second, for the operators that have no CUDA kernel.
    session = _create_session(path, [(CUDA_PROVIDER, dict(device_id=device_index)), CPU_PROVIDER])
    # ONNX Runtime omits a provider whose libraries fail to load, and raises nothing.
    if CUDA_PROVIDER not in session.get_providers():
        raise RuntimeError(f"{CUDA_PROVIDER} did not initialize")
    if session.get_modelmeta().producer_name == QUANTIZER_NAME:
        warnings.warn(
            f"{path} is quantized to int8, and ONNX Runtime runs most int8 operators on the CPU "
            "even with device='cuda'. For a GPU, export without --int8.",
            stacklevel=2,
        )
    return session


def _create_session(path: Path, providers: list[Any]) -> Any:
    """Create a session that raises a provider's errors instead of retrying on the CPU."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Fatal only: errors are also raised as exceptions.
    options.intra_op_num_threads = _get_thread_count()
    session = onnxruntime.InferenceSession(path, options, providers, enable_fallback=False)
    session.disable_fallback()  # Older releases ignore the keyword argument.
    return session


def _get_thread_count() -> int:
    """Return `intra_op_num_threads`. The default, 0, ignores the process's CPU limits."""
    if (requested := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return int(requested)
    return 0 if count_usable_cores() == os.cpu_count() else count_usable_cores()


def _read_metadata(session: Any) -> dict[str, Any]:
    metadata = {}
    for key, text in session.get_modelmeta().custom_metadata_map.items():
        try:
            metadata[key] = json.loads(text)
        except ValueError:  # An entry that another tool added.
            continue
    return metadata

"""The base class of exported modules, which map `(N, C, H, W)` images to named tensors."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmwin.utils.model import get_input_channels

Tensors = tuple[Tensor, ...]
RELATIVE_TOLERANCE = 1e-3  # Relative to an output's largest absolute value.


class ExportWrapper(nn.Module):
    """Wraps a float32 CPU copy of a model. Each task has a subclass in this package."""

    task: str
    outputs: dict[str, dict[int, str]]
    """Maps each output's name to the names of its dynamic axes, by index."""
    supports_batches = True
    min_checked_side = 1
    max_detections: int | None = None
    """The number of boxes after which the last non-maximum suppression can stop."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.channels = get_input_channels(model)
        self.model: Any = copy.deepcopy(model).cpu().float()
        self.options: dict[str, Tensor] = {}
        """The inputs that follow the images, with their defaults."""
        self.eval()

    @staticmethod
    def supports_model(model: nn.Module) -> bool:
        """Return whether `model` belongs to this wrapper's task."""
        raise NotImplementedError

    def fix_shapes(self) -> None:
        """Make the shape of every output static, for an export at one input size."""
        self.outputs = {name: {} for name in self.outputs}

    def forward(self, images: Tensor, *options: Tensor) -> Tensors:
        outputs = self.model(images)
        return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)

    def get_metadata(self) -> dict[str, Any]:
        """Return the task-specific entries of the ONNX metadata."""
        return {}

    def convert_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Convert `(H, W, C)` pixels to the channels and value range that the metadata assumes."""
        return pixels

    def create_random_input(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=torch.Generator().manual_seed(0))

    def get_check_options(self) -> list[Tensors]:
        """Return the values of `options` at which the export is verified, the strictest first."""
        return [()]

    def compute_reference(self, images: Tensor, *options: Tensor) -> Tensors:
        """Return the outputs of the original PyTorch model."""
        return self(images, *options)

    def compute_difference(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
        """Return the largest difference, or raise ValueError if the outputs disagree."""
        return max(map(compute_max_difference, actual, expected))

    def get_result_tensors(self, result: Any) -> Tensors:
        """Convert a `PredictionResult` to the tensors that `compute_difference` takes."""
        raise NotImplementedError

    def get_prediction_options(self) -> Tensors:
        """Return the values of `options` that prediction uses by default."""
        return ()

    def compute_agreement(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
        """Return the fraction of predictions that both have in common; NaN if there are none."""
        return float((actual[0].argmax(1) == expected[0].argmax(1)).float().mean())


def get_feature_map_axes(name: str) -> dict[int, str]:
    """Return the dynamic axes of the NCHW output `name`."""
    return {0: "batch", 2: f"{name}_height", 3: f"{name}_width"}


def pad_to_multiple(images: Tensor, divisor: int, value: float) -> Tensor:
    """Pad the bottom and right of NCHW `images`, as the upstream data preprocessors do."""
    if divisor == 1:
        return images
    bottom, right = ((side + divisor - 1) // divisor * divisor - side for side in images.shape[2:])
    return F.pad(images, (0, right, 0, bottom), value=value)


def pad_as_preprocessor(images: Tensor, model: nn.Module) -> Tensor:
    """Apply the `pad_size_divisor` and `pad_value` of the model's data preprocessor."""
    preprocessor = getattr(model, "data_preprocessor", None)
    divisor = getattr(preprocessor, "pad_size_divisor", 1)
    return pad_to_multiple(images, divisor, getattr(preprocessor, "pad_value", 0))


def compute_max_difference(actual: Tensor, expected: Tensor) -> float:
    """Return the largest absolute difference. Raise ValueError above `RELATIVE_TOLERANCE`."""
    if actual.shape != expected.shape:
        raise ValueError(
            f"an output has shape {list(actual.shape)}, expected {list(expected.shape)}"
        )
    difference = float((actual - expected).abs().max())
    if not difference <= RELATIVE_TOLERANCE * expected.abs().max():
        raise ValueError(f"an output differs from PyTorch's by {difference:.2g}")
    return difference

"""The PyTorch backend, with one module per task."""

from typing import Any, Protocol

from mmwin.predict.backends.base import ModelOutputs


class TorchAdapter(Protocol):
    """The functions of each task's module in this package."""

    def get_settings(self, model: Any, /) -> dict[str, Any]:
        """Return the model's post-processing settings, under the keys of the ONNX metadata."""

    def run_model(self, model: Any, batch: Any, score_thr: float | None, /) -> ModelOutputs:
        """Return the model's outputs, under the output names of an exported file."""

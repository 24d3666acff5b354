"""Run a trained model on images and videos. ONNX files do not require PyTorch."""

from typing import TYPE_CHECKING, Any

from mmwin.errors import require_packages
from mmwin.predict.job import PredictionSummary
from mmwin.predict.predictor import Predictor

if TYPE_CHECKING:
    from mmwin.predict.model_loader import load_model

__all__ = ["PredictionSummary", "Predictor", "load_model"]


def __getattr__(name: str) -> Any:
    if name != "load_model":
        raise AttributeError(f"module 'mmwin.predict' has no attribute {name!r}")
    require_packages()
    from mmwin.predict.model_loader import load_model

    return load_model

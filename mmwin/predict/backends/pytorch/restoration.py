"""Run a restorer's network on one image or tile."""

from dataclasses import fields
from typing import Any

import numpy as np

from mmwin.predict.backends.base import ModelOutputs
from mmwin.utils.tiling import RestorationTestConfig


def get_settings(model: Any) -> dict[str, Any]:
    return {field.name: getattr(model, field.name) for field in fields(RestorationTestConfig)}


def run_model(model: Any, batch: np.ndarray, score_thr: float | None) -> ModelOutputs:
    return dict(restored=model.run_network(batch))

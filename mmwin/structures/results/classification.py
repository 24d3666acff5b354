"""A classifier's result."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmwin.structures.results.base import JsonDict, PredictionResult
from mmwin.visualization.canvas import Canvas


@dataclass(eq=False)
class ClassificationResult(PredictionResult):
    scores: np.ndarray
    """(C,), the score of each class."""
    labels: np.ndarray
    """The predicted label, or all predicted labels of a multi-label classifier."""

    def best(self, count: int = 5) -> list[tuple[int, float]]:
        """Return the `count` highest-scoring classes as (label, score) pairs."""
        order = np.argsort(-self.scores, kind="stable")[:count]
        return [(int(label), float(self.scores[label])) for label in order]

    def draw_on(self, canvas: Canvas) -> None:
        colors = self.classes.get_colors(len(self.scores))
        canvas.draw_legend(
            [(f"{self.classes.get_name(i)} {score:.0%}", colors[i]) for i, score in self.best()]
        )

    def save(self, output_directory: Path, name: str) -> list[JsonDict]:
        return [self.get_category(label) | dict(score=score) for label, score in self.best()]

    def _create_data_sample(self) -> Any:
        from mmpretrain.structures import DataSample

        return DataSample().set_pred_score(self.scores).set_pred_label(self.labels)

"""Configure the model, pipelines and metrics of each task for an inspected dataset."""

from typing import Protocol

from mmengine import Config

from mmwin.config.changes import ConfigPlan
from mmwin.data.adapters.classes import ClassRequest
from mmwin.data.inspection.summary import DatasetSummary, Sample
from mmwin.visualization.canvas import Canvas


class DatasetAdapter(Protocol):
    """The functions of each task's module in this package."""

    def inspect_dataset(
        self, summary: DatasetSummary, cfg: Config, request: ClassRequest, /
    ) -> None:
        """Read the dataset into `summary`. `cfg` only tells which labels the model needs."""

    def plan_changes(
        self, plan: ConfigPlan, summary: DatasetSummary, image_size: int | None, /
    ) -> None:
        """Plan the changes to the model, pipelines, dataloaders and metrics."""

    def set_image_size(self, cfg: Config, image_size: int, /) -> None:
        """Set the model's input size to `image_size` pixels in every pipeline."""

    def draw_labels(self, summary: DatasetSummary, sample: Sample, canvas: Canvas, /) -> None:
        """Draw the labels of `sample` for the preview."""

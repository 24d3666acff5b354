"""The base class of prediction results. Results hold NumPy arrays and do not need PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmwin.visualization.canvas import LONG_SIDE_RANGE, Canvas
from mmwin.visualization.palette import Color, get_palette

JsonDict = dict[str, Any]


class ClassMetadata:
    """The names and colors of a model's classes. An unnamed class is called "class N"."""

    def __init__(self, names: Sequence[object] | None = None, colors: Any = None) -> None:
        self.names = [str(name) for name in names or ()]
        self._palette = get_palette(len(self.names), colors)

    def get_name(self, label: int) -> str:
        return self.names[label] if label < len(self.names) else f"class {label}"

    def get_colors(self, count: int) -> list[Color]:
        return self._palette[:count] if count <= len(self._palette) else get_palette(count)


@dataclass(eq=False)
class PredictionResult:
    """A prediction for `image`, which is (H, W, C) in RGB order."""

    image: np.ndarray = field(repr=False)
    classes: ClassMetadata = field(repr=False)

    first_category_id = 1
    """The category id of the first class in the JSON files."""

    def draw(self, long_side_range: tuple[int, int] = LONG_SIDE_RANGE) -> Image.Image:
        """Return a visualization, resized so that its longer side is within `long_side_range`."""
        canvas = Canvas(self.image, long_side_range)
        self.draw_on(canvas)
        return canvas.render_image()

    def draw_on(self, canvas: Canvas) -> None:
        """Draw the prediction on a canvas of `image`."""
        raise NotImplementedError

    def save(self, output_directory: Path, name: str) -> list[JsonDict] | None:
        """Write the task-specific files for the output `name`, and return any COCO annotations."""
        raise NotImplementedError

    def get_category(self, label: int) -> JsonDict:
        return dict(
            category_id=label + self.first_category_id, category_name=self.classes.get_name(label)
        )

    def get_public_value(self) -> Any:
        """Return the value that `Predictor.__call__` returns for this result."""
        return self

    def to_metric_sample(self) -> Any:
        """Return a data sample with only the fields that metrics read."""
        return self.data_sample

    @cached_property
    def data_sample(self) -> Any:
        """The prediction as the OpenMMLab library's data sample. This requires PyTorch."""
        sample = self._create_data_sample()
        sample.set_metainfo(dict(ori_shape=self.image.shape[:2]))
        return sample

    def _create_data_sample(self) -> Any:
        raise NotImplementedError

"""A segmentor's result."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from mmwin.structures.logits import Logits
from mmwin.structures.results.base import JsonDict, PredictionResult
from mmwin.utils.output_ownership import create_file
from mmwin.visualization.canvas import Canvas

MAX_LOGIT_COUNT = 2**27
"""`data_sample` includes full-size logits only if they have at most this many elements."""


@dataclass(eq=False)
class SegmentationResult(PredictionResult):
    labels: np.ndarray
    """(H, W), the class of each pixel."""
    logits: Logits | None = field(default=None, repr=False)

    first_category_id = 0  # Category ids equal the pixel values of the label images.

    def draw_on(self, canvas: Canvas) -> None:
        labels = cv2.resize(self.labels, canvas.size, interpolation=cv2.INTER_NEAREST_EXACT)
        areas = np.bincount(labels.ravel().astype(np.intp))
        colors = self.classes.get_colors(len(areas))
        canvas.draw_label_map(labels, colors)
        labels_by_area = [label for label in np.argsort(-areas).tolist() if areas[label]]
        canvas.draw_legend(
            [(self.classes.get_name(label), colors[label]) for label in labels_by_area]
        )

    def save(self, output_directory: Path, name: str) -> list[JsonDict]:
        image, file_name = Image.fromarray(self.labels), f"labels/{name}.png"
        if image.mode == "L":
            count = max(len(self.classes.names), int(self.labels.max()) + 1)
            image.putpalette(np.ravel(self.classes.get_colors(min(count, 256))).tolist())
        with create_file(output_directory / file_name) as temporary_path:
            image.save(temporary_path, compress_level=3)
        return [dict(file_name=file_name)]

    def to_metric_sample(self) -> Any:
        return replace(self, logits=None).data_sample

    def _create_data_sample(self) -> Any:
        import torch
        from mmengine.structures import PixelData
        from mmseg.structures import SegDataSample

        sample = SegDataSample()
        sample.pred_sem_seg = PixelData(data=torch.from_numpy(self.labels.astype(np.int64))[None])
        if self.logits and len(self.logits.values) * self.labels.size <= MAX_LOGIT_COUNT:
            logits = torch.from_numpy(self.logits.resize(self.labels.shape))
            sample.seg_logits = PixelData(data=logits if len(logits) > 1 else logits.sigmoid())
        return sample

"""A detector's result."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from mmwin.structures.masks import Mask
from mmwin.structures.results.base import JsonDict, PredictionResult
from mmwin.visualization.canvas import Canvas

MAX_CAPTIONS = 30
"""Above this number of objects, a legend replaces the captions of the boxes."""


@dataclass(eq=False)
class DetectionResult(PredictionResult):
    """The detected objects, sorted by descending score."""

    boxes: np.ndarray
    """(N, 4): left, top, right and bottom, in the image's pixels."""
    scores: np.ndarray
    labels: np.ndarray
    masks: list[Mask] | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    def draw_on(self, canvas: Canvas) -> None:
        counts = np.bincount(self.labels)
        colors = self.classes.get_colors(len(counts))
        for mask, label in reversed(list(zip(self.masks or (), self.labels, strict=False))):
            pixels, origin = mask.cropped()
            canvas.draw_mask(pixels, colors[label], origin)
        use_legend = len(self) > MAX_CAPTIONS
        for box, score, label in zip(self.boxes, self.scores, self.labels, strict=True):
            caption = "" if use_legend else f"{self.classes.get_name(label)} {score:.0%}"
            canvas.draw_box(box, caption, colors[label])
        if use_legend:
            present_labels = [label for label in np.argsort(-counts).tolist() if counts[label]]
            canvas.draw_legend(
                [(f"{self.classes.get_name(i)}: {counts[i]}", colors[i]) for i in present_labels]
            )

    def save(self, output_directory: Path, name: str) -> list[JsonDict]:
        annotations = []
        for index, (left, top, right, bottom) in enumerate(self.boxes.tolist()):
            box = [round(value, 2) for value in (left, top, right - left, bottom - top)]
            annotation: JsonDict = dict(
                score=float(self.scores[index]), bbox=box, area=box[2] * box[3]
            )
            if self.masks is not None:
                annotation["segmentation"], annotation["area"] = self.masks[index].encode_rle()
            annotations.append(
                self.get_category(int(self.labels[index])) | annotation | dict(iscrowd=0)
            )
        return annotations

    def to_metric_sample(self) -> Any:
        sample = replace(self, masks=None).data_sample
        if self.masks is not None:  # MMDetection's metric also accepts RLE masks.
            sample.pred_instances.masks = [mask.encode_rle()[0] for mask in self.masks]
        return sample

    def _create_data_sample(self) -> Any:
        import torch
        from mmdet.structures import DetDataSample
        from mmengine.structures import InstanceData

        arrays = dict(bboxes=self.boxes, scores=self.scores, labels=self.labels)
        if self.masks is not None:
            arrays["masks"] = np.empty((len(self), *self.image.shape[:2]), bool)
            for full_mask, mask in zip(arrays["masks"], self.masks, strict=True):
                full_mask[...] = mask
        instances = InstanceData(
            **{name: torch.from_numpy(array) for name, array in arrays.items()}
        )
        return DetDataSample(pred_instances=instances)

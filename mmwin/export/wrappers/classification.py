"""The export wrapper of a classifier."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmwin.export.wrappers.base import ExportWrapper, Tensors, pad_as_preprocessor
from mmwin.predict.classification import select_labels


class ClassificationExportWrapper(ExportWrapper):
    task = "classification"

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self.outputs = {"logits": {0: "batch"}}

    @staticmethod
    def supports_model(model: nn.Module) -> bool:
        return getattr(model, "with_head", False)

    def forward(self, images: Tensor, *options: Tensor) -> Tensors:
        return super().forward(pad_as_preprocessor(images, self.model))

    def get_metadata(self) -> dict[str, Any]:
        # Imported here because it requires mmpretrain.
        from mmwin.predict.backends.pytorch.classification import get_settings

        return get_settings(self.model)

    def get_result_tensors(self, result: Any) -> Tensors:
        return (torch.tensor(result.scores),)

    def compute_agreement(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
        """For a multi-label head, return the IoU of the label sets at the head's threshold."""
        if not (multi_label := self.get_metadata().get("multi_label")):
            return super().compute_agreement(actual, expected)
        labels = [
            select_labels(outputs[0][0].sigmoid().numpy(), multi_label)
            for outputs in (actual, expected)
        ]
        union_size = len(np.union1d(labels[0], labels[1]))
        return len(np.intersect1d(labels[0], labels[1])) / union_size if union_size else np.nan

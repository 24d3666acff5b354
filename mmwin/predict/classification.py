"""Classification inference: batch the images and decode the scores."""

from itertools import groupby
from typing import Any

import numpy as np

from mmwin.predict.backends.base import ModelOutputs, PreparedInput
from mmwin.predict.inferencer import Inferencer
from mmwin.structures.results.base import PredictionResult
from mmwin.structures.results.classification import ClassificationResult
from mmwin.utils.arrays import sigmoid


class ClassificationInferencer(Inferencer):
    def predict_batch(
        self, batch: list[tuple[np.ndarray, PreparedInput]]
    ) -> list[PredictionResult]:
        results: list[PredictionResult] = []
        for _, group in groupby(batch, key=lambda image: image[1].size):
            images, prepared = zip(*group, strict=True)
            outputs = self.backend.run(
                self.backend.collate_inputs([item.inputs for item in prepared])
            )
            results += [self.decode(pixels, outputs, index) for index, pixels in enumerate(images)]
        return results

    def decode(
        self, pixels: np.ndarray, outputs: ModelOutputs, index: int = 0
    ) -> ClassificationResult:
        if "logits" not in outputs:  # The MMPretrain head has already selected the labels.
            return ClassificationResult(
                pixels, self.classes, outputs["scores"][index], outputs["labels"][index]
            )
        logits = outputs["logits"][index]
        if multi_label_cfg := self.settings.get("multi_label"):
            scores = sigmoid(logits)
            return ClassificationResult(
                pixels, self.classes, scores, select_labels(scores, multi_label_cfg)
            )
        exp_logits = np.exp(logits - logits.max())
        return ClassificationResult(
            pixels, self.classes, exp_logits / exp_logits.sum(), exp_logits.argmax(keepdims=True)
        )


def select_labels(scores: np.ndarray, multi_label_cfg: dict[str, Any]) -> np.ndarray:
    """Return a multi-label head's labels, sorted by index for `thr` and by score for `topk`."""
    if multi_label_cfg["thr"] is None:
        return np.argsort(-scores)[: multi_label_cfg["topk"]]
    return np.flatnonzero(scores >= multi_label_cfg["thr"])

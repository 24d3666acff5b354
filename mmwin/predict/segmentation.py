"""Segmentation inference: decode logits to labels, and blend those of tiles."""

import numpy as np

from mmwin.predict.backends.base import ModelOutputs
from mmwin.predict.inferencer import TiledInferencer
from mmwin.structures.logits import Logits, get_label_dtype, logits_to_labels
from mmwin.structures.results.segmentation import SegmentationResult
from mmwin.utils.tiling import TileGrid, Window


class SegmentationInferencer(TiledInferencer):
    def decode(self, pixels: np.ndarray, outputs: ModelOutputs) -> SegmentationResult:
        logits = Logits.from_outputs(outputs, self.settings)
        return SegmentationResult(
            pixels, self.classes, logits.compute_labels(pixels.shape[:2]), logits
        )

    def predict_tiles(self, pixels: np.ndarray, tiles: TileGrid) -> SegmentationResult:
        def compute_tile_logits(window: Window) -> np.ndarray:
            height, width = pixels[window].shape[:2]
            tile, outputs = self.run_tile(pixels, window)
            logits = Logits.from_outputs(outputs, self.settings).resize(tile.shape[:2])
            return logits[:, :height, :width]

        labels: np.ndarray = np.empty(0)
        for window, logits in tiles.blend_outputs(compute_tile_logits):
            if not labels.size:
                labels = np.empty(pixels.shape[:2], get_label_dtype(len(logits)))
            labels[window] = logits_to_labels(logits, self.settings.get("threshold"))
        return SegmentationResult(pixels, self.classes, labels)

"""Detection inference: decode boxes and masks, and merge those of tiles."""

import numpy as np

from mmwin.errors import InvalidArgumentError
from mmwin.predict.backends.base import ModelOutputs
from mmwin.predict.inferencer import TiledInferencer
from mmwin.predict.tile_merge import TileMerger
from mmwin.structures.masks import Mask, MaskPart
from mmwin.structures.results.detection import DetectionResult
from mmwin.utils.tiling import TileGrid

DEFAULT_SCORE_THR = 0.3


class DetectionInferencer(TiledInferencer):
    overlap_ratio = 1 / 3  # An object up to this size is fully inside at least one tile.

    def set_threshold(self, score_thr: float | None) -> None:
        candidates = score_thr, self.settings.get("score_thr"), DEFAULT_SCORE_THR
        self.score_thr = next(value for value in candidates if value is not None)
        if not 0 <= self.score_thr <= 1:
            raise InvalidArgumentError(f"`score_thr` must be from 0 to 1, got {self.score_thr}.")

    def decode(self, pixels: np.ndarray, outputs: ModelOutputs) -> DetectionResult:
        order = np.argsort(-outputs["scores"], kind="stable")
        keep = order[outputs["scores"][order] >= self.score_thr]
        boxes = outputs["boxes"][keep] / np.tile(np.float32(outputs["scale"]), 2)
        result = DetectionResult(
            pixels, self.classes, boxes, outputs["scores"][keep], outputs["labels"][keep]
        )
        if "pasted_masks" in outputs:
            result.masks = [Mask.from_array(outputs["pasted_masks"][index]) for index in keep]
            if not boxes.any():  # SOLO predicts masks without boxes.
                for box, mask in zip(boxes, result.masks, strict=True):
                    box[...] = mask.parts[0].box if mask.parts else 0
        elif "masks" in outputs:
            result.masks = [
                Mask((MaskPart(values, box, self.settings["mask_thr"]),), pixels.shape[:2])
                for values, box in zip(outputs["masks"][keep], boxes, strict=True)
            ]
        return result

    def predict_tiles(self, pixels: np.ndarray, tiles: TileGrid) -> DetectionResult:
        merger = TileMerger(pixels.shape[:2], len(tiles.columns))
        for row, column in tiles:
            result = self.decode(*self.run_tile(pixels, (row.window, column.window)))
            merger.add_tile(row, column, result)
        detections = merger.merge_detections()
        return DetectionResult(
            pixels,
            self.classes,
            np.array([detection.box for detection in detections], np.float32).reshape(-1, 4),
            np.array([detection.score for detection in detections], np.float32),
            np.array([detection.label for detection in detections], np.int64),
            None
            if result.masks is None
            else [detection.mask for detection in detections if detection.mask],
        )

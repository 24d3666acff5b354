"""mmdet's `LoadAnnotations`, with masks that stay at their original resolution."""

from typing import Any

from mmdet.datasets import transforms as upstream

from mmwin.data.readers.annotations import convert_to_rle
from mmwin.structures.lazy_masks import LazyBitmapMasks, MaskPatch
from mmwin.structures.rle import decode_columns


class LoadAnnotations(upstream.LoadAnnotations):
    """Takes mmdet's arguments, and loads `LazyBitmapMasks` in place of `BitmapMasks`."""

    def _load_masks(self, results: dict[str, Any]) -> None:
        height, width = results["ori_shape"]
        segmentations = self._process_masks(results)
        if not self.poly2mask or any(
            isinstance(segmentation, dict) and tuple(segmentation["size"]) != (height, width)
            for segmentation in segmentations
        ):
            super()._load_masks(results)
            return
        rles = (convert_to_rle(segmentation, (width, height)) for segmentation in segmentations)
        patches = [MaskPatch.from_bitmap(*decode_columns(rle)) for rle in rles]
        results["gt_masks"] = LazyBitmapMasks.from_patches(patches, height, width)

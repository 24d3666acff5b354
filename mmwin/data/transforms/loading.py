"""The transforms that load the images and masks of a manifest."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmwin.data.readers.annotations import draw_regions
from mmwin.data.readers.masks import MaskValue, encode_mask_value, read_mask_values
from mmwin.data.transforms.decoder_warnings import name_decoder_warnings
from mmwin.errors import MmwinError
from mmwin.images import PixelFormat, read_image
from mmwin.registry import TRANSFORMS


@TRANSFORMS.register_module()
class LoadImage(PixelFormat):
    """Loads `img` as uint8 from a file of any bit depth. Three channels are BGR, as in MMCV."""

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        path = results["img_path"]
        with name_decoder_warnings(Path(path)):
            pixels = self.convert(read_image(path), path)
        image = np.ascontiguousarray(pixels[..., ::-1] if self.channels == 3 else pixels)
        return results | dict(img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])


@TRANSFORMS.register_module()
class LoadMask:
    """Loads `gt_seg_map`. `classes` pairs each pixel value or "#rrggbb" color with a class index.

    Instead of `seg_map_path`, a sample may have a `size` (width, height), a fill value `ground`,
    and `regions`: COCO masks, each with a `value`, that are drawn over the fill in order.
    """

    def __init__(self, classes: Sequence[tuple[MaskValue, int]]) -> None:
        self.by_color = isinstance(classes[0][0], str)
        self.lookup_table = np.zeros(2**24 if self.by_color else 2**16, np.int16)  # 1 + index
        for value, index in classes:
            self.lookup_table[encode_mask_value(value)] = 1 + index

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        if path := results.get("seg_map_path"):
            indices = self.lookup_table[read_mask_values(Path(path), self.by_color)]
            if not indices.all():
                raise MmwinError(f"{path} has changed and has an unmapped value. Run with --data.")
        elif size := results.get("size"):
            fill = encode_mask_value(results["ground"])
            indices = self.lookup_table[draw_regions(results.get("regions", ()), size, fill)]
        else:  # An image to predict on has no labels.
            return results
        return results | dict(gt_seg_map=(indices - 1).astype(np.uint8), seg_fields=["gt_seg_map"])

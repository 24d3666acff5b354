"""The mask targets of a whole batch, cropped on the device without a synchronization.

The host uploads each object's patch and its index along each axis. One gather builds the bitmaps,
one per object instead of mmdet's one per box, and mmdet's own RoIAlign operator crops them. So the
values round as mmdet's do, which decides the pixels that lie exactly at the threshold.
"""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from mmcv.ops import roi_align
from mmdet.structures.mask import BitmapMasks
from torch import Tensor

from mmwin.structures.lazy_masks import LazyBitmapMasks, MaskPatch
from mmwin.utils.device import upload_tensor

# The bitmap pixels built at once, at 8 bytes each. A GPU gets more, to launch fewer kernels.
MAX_CPU_PIXELS = 2**21
MAX_GPU_PIXELS = 2**26

#: An object's patch, and the row and column index of its image.
IndexedPatch = tuple[MaskPatch, np.ndarray, np.ndarray]


def can_crop_mask_targets(masks: object) -> bool:
    """Return whether `crop_mask_targets` supports the type of one image's `masks`."""
    return type(masks) in (BitmapMasks, LazyBitmapMasks)


def crop_mask_targets(
    masks: Sequence[BitmapMasks],
    image_indices: Tensor,
    object_indices: Tensor,
    boxes: Tensor,
    size: tuple[int, int],
) -> Tensor:
    """Return mmdet's `(N, h, w)` mask targets before thresholding, in the dtype of `boxes`.

    Args:
        masks: The ground truth of each image.
        image_indices: `(N,)`: each box's index into `masks`.
        object_indices: `(N,)`: each box's object within its image. If it is out of range, as for
            an unused slot, that target is finite but unspecified.
        boxes: `(N, 4)`: x1, y1, x2 and y2, in float32 or float64. They are clipped to the masks.
        size: The targets' height and width.
    """
    object_counts = [len(image_masks) for image_masks in masks]
    if not (len(boxes) and any(object_counts)):
        return boxes.new_zeros(len(boxes), *size)
    image_table = [
        [first_object, *[image_masks.width, image_masks.height] * 2]
        for first_object, image_masks in zip(accumulate([0, *object_counts]), masks, strict=False)
    ]
    box_table = upload_tensor(torch.tensor(image_table), boxes.device)[image_indices]
    map_indices = box_table[:, 0] + object_indices
    boxes = boxes.detach().clamp(min=0).minimum(box_table[:, 1:])

    objects = [patch for image_masks in masks for patch in _list_patches(image_masks)]
    if boxes.is_cpu:  # Here it costs nothing to learn which objects are used.
        used_indices, map_indices = map_indices.clamp(0, len(objects) - 1).unique(
            return_inverse=True
        )
        objects = [objects[index] for index in used_indices.tolist()]
    height, width = max(m.height for m in masks), max(m.width for m in masks)
    chunk_size = max((MAX_CPU_PIXELS if boxes.is_cpu else MAX_GPU_PIXELS) // (height * width), 1)

    rois = torch.cat([map_indices[:, None], boxes], 1)
    targets = boxes.new_zeros(len(boxes), *size)
    for start in range(0, len(objects), chunk_size):
        bitmaps = _gather_bitmaps(objects[start : start + chunk_size], height, width, boxes)
        is_in_chunk = (rois[:, 0] >= 0) & (rois[:, 0] < len(bitmaps))
        if boxes.is_cpu:
            targets[is_in_chunk] = roi_align(bitmaps, rois[is_in_chunk], size, 1.0, 0)[:, 0]
        else:  # An empty box has no samples, and so adds zeros.
            targets += roi_align(bitmaps, rois * is_in_chunk[:, None], size, 1.0, 0)[:, 0]
        rois[:, 0].sub_(chunk_size)
    return targets


def _list_patches(masks: BitmapMasks) -> list[IndexedPatch]:
    if not isinstance(masks, LazyBitmapMasks):
        masks = LazyBitmapMasks.from_bitmaps(masks.masks, masks.height, masks.width)
    return [(patch, masks.rows, masks.columns) for patch in masks.patches]


def _gather_bitmaps(
    objects: Sequence[IndexedPatch], height: int, width: int, like: Tensor
) -> Tensor:
    """Return `(len(objects), 1, height, width)` bitmaps with the device and dtype of `like`.

    A smaller image repeats its last row and column, which is what RoIAlign samples there.
    """
    offsets = np.empty((len(objects), height + width), np.int32)
    start = 0
    for object_offsets, (patch, rows, columns) in zip(offsets, objects, strict=True):
        rows, columns = patch.map_indices(rows, columns)
        rows = rows.take(np.arange(height), mode="clip")
        object_offsets[:height] = start + rows * patch.pixels.shape[1]
        object_offsets[height:] = columns.take(np.arange(width), mode="clip")
        start += patch.pixels.size
    host_pixels = np.concatenate([patch.pixels.ravel() for patch, _, _ in objects])
    pixels = upload_tensor(torch.from_numpy(host_pixels), like.device).to(like.dtype)
    device_offsets = upload_tensor(torch.from_numpy(offsets), like.device)
    index = device_offsets[:, :height, None] + device_offsets[:, None, height:]
    return pixels.index_select(0, index.flatten()).view(len(objects), 1, height, width)

"""Create random images and annotations for any model, to count and time it without data."""

from typing import Any

import numpy as np
import torch
from mmengine import Config
from mmengine.structures import BaseDataElement, InstanceData, PixelData

from mmwin.config.utils import get_by_path, iter_dicts
from mmwin.tasks import Classification, Detection, Restoration, Segmentation, get_task

#: The objects or regions in each image. Matching and mask losses take longer with more of them.
OBJECT_COUNT = 7


def create_batch(
    cfg: Config, shape: tuple[int, int, int, int], has_annotations: bool
) -> dict[str, Any]:
    """Return a batch of `shape` (B, C, H, W) on the CPU, as a dataloader yields it."""
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(256, shape, generator=generator, dtype=torch.uint8)
    task = get_task(cfg)
    if isinstance(task, Restoration):
        images = images / 255
    samples = [create_data_sample(cfg, shape[2:], has_annotations) for _ in images]
    inputs = images if isinstance(task, Classification) else list(images)
    return dict(inputs=inputs, data_samples=samples)


def create_data_sample(cfg: Config, size: tuple[int, int], has_annotations: bool = False) -> Any:
    """Return the data sample of an image of `size` (height, width) that was not resized."""
    sample: Any
    match get_task(cfg):
        case Detection():
            from mmdet.structures import DetDataSample

            sample = DetDataSample()
            if has_annotations:
                _add_instances(sample, size, _get_class_count(cfg))
        case Segmentation():
            from mmseg.structures import SegDataSample

            sample = SegDataSample()
            if has_annotations:
                columns = torch.arange(size[1]) * OBJECT_COUNT // size[1] % _get_class_count(cfg)
                sample.gt_sem_seg = PixelData(data=columns.repeat(1, size[0], 1))
                edges = columns.diff(prepend=columns[:1]).ne(0).long()  # for PIDNet's loss
                sample.gt_edge_map = PixelData(data=edges.repeat(1, size[0], 1))
        case Classification():
            from mmpretrain.structures import DataSample

            sample = DataSample().set_gt_label(0) if has_annotations else DataSample()
        case _:
            sample = BaseDataElement(metainfo=dict(name="a random image"))
            if has_annotations:
                backbone = get_by_path(cfg, "model.backbone")
                channel_count = backbone.get("out_channels") or backbone.get("in_channels", 3)
                sample.target = torch.zeros(channel_count, *size)
    shapes = dict.fromkeys(("img_shape", "ori_shape", "pad_shape", "batch_input_shape"), size)
    sample.set_metainfo(dict(shapes, scale_factor=(1.0, 1.0), flip=False))
    return sample


def _get_class_count(cfg: Config) -> int:
    """Return a number of classes that every head of the model has."""
    keys = ("num_classes", "num_things_classes")
    counts = (node.get(key) for node in iter_dicts(cfg.model) for key in keys)
    return min(filter(None, counts), default=1)


def _add_instances(sample: Any, size: tuple[int, int], class_count: int) -> None:
    """Add rectangular objects, and the semantic map that HTC and panoptic heads read."""
    from mmdet.structures.mask import BitmapMasks

    rng, extent = np.random.default_rng(0), np.array(size[::-1])
    top_left = rng.uniform(0, 0.5, (OBJECT_COUNT, 2)) * extent
    bottom_right = top_left + rng.uniform(0.1, 0.5, (OBJECT_COUNT, 2)) * extent
    boxes = np.hstack([np.floor(top_left), np.ceil(bottom_right)]).astype(int)
    masks = np.zeros((OBJECT_COUNT, *size), np.uint8)
    for mask, (left, top, right, bottom) in zip(masks, boxes, strict=True):
        mask[top:bottom, left:right] = 1
    sample.gt_instances = InstanceData(
        bboxes=torch.from_numpy(boxes).float(),
        labels=torch.arange(OBJECT_COUNT) % class_count,
        masks=BitmapMasks(masks, *size),
    )
    sample.ignored_instances = sample.gt_instances[:0]
    sample.gt_sem_seg = PixelData(sem_seg=torch.zeros(1, *size, dtype=torch.uint8))

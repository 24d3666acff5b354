"""A tiny version of each shipped model type, and a batch for it."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from mmengine import Config
from mmengine.structures import BaseDataElement, InstanceData, PixelData

from mmwin.config import load_config
from mmwin.config.utils import iter_dicts
from mmwin.images import write_png

CONFIG_NAMES = (
    "mask_rcnn_cswin_t_coco",
    "faster_rcnn_swin_t_coco",
    "cascade_mask_rcnn_swin_t_3x_coco",
    "htc_swin_b_22k_6x_coco",
    "atss_swin_t_3x_coco",
    "sparse_rcnn_swin_t_3x_coco",
    "upernet_swin_t_ade20k",
    "sem_fpn_cswin_t_ade20k",
    "cls_swin_t_in1k",
    "cls_cswin_t_in1k",
    "denoise_uformer_b_sidd",
)
IMAGE_SIZE, STAGE_CHANNELS = (64, 96), [16, 32, 64, 128]
CHANNEL_KEYS = (
    "in_channels",
    "out_channels",
    "feat_channels",
    "conv_out_channels",
    "fc_out_channels",
)


def set_head_channels(cfg: Config, channel_count: int) -> None:
    """Narrow the neck and the convolutional heads of a detector."""
    for node in iter_dicts(cfg.model):
        node.update({key: channel_count for key in CHANNEL_KEYS if node.get(key) in (256, 1024)})


def build_tiny_config(name: str) -> Config:
    cfg = load_config(name)
    model = cfg.model
    model.backbone.init_cfg = None
    if cfg.default_scope == "mmwin":
        model.backbone.update(embed_dims=8, depths=(1,) * 8 + (2,))
        model.padding = None
        return cfg
    model.backbone.update(embed_dims=16, depths=(2, 1, 1, 1), num_heads=(2, 2, 4, 8))
    channels = [STAGE_CHANNELS[i] for i in model.backbone.get("out_indices", range(4))]
    if "head" in model:
        model.head.in_channels, model.data_preprocessor = channels[-1], cfg.data_preprocessor
        return cfg
    (model.get("neck") or model.decode_head).in_channels = channels
    if "auxiliary_head" in model:
        model.auxiliary_head.update(in_channels=channels[2], channels=16)
    if "decode_head" in model:
        model.decode_head.channels, model.data_preprocessor.size = 16, IMAGE_SIZE
    elif "num_proposals" in model.get("rpn_head", ()):
        model.rpn_head.num_proposals = model.test_cfg.rcnn.max_per_img = 8
    elif "rpn_head" in model:
        model.train_cfg.rpn_proposal.max_per_img = model.test_cfg.rpn.max_per_img = 8
        model.test_cfg.rcnn.update(score_thr=0.0, max_per_img=3)
    return cfg


def prepare_mixed_precision(cfg: Config, model: torch.nn.Module) -> None:
    """Modify `model` as `--amp` does."""
    from mmwin.engine.hooks.float32_boxes_hook import Float32BoxesHook

    if cfg.default_scope == "mmdet":
        Float32BoxesHook().before_run(SimpleNamespace(model=model))


def create_batch(cfg: Config) -> dict[str, Any]:
    """Return two annotated images, as a dataloader yields them."""
    images = torch.randint(256, (2, 3, *IMAGE_SIZE), generator=torch.Generator().manual_seed(0))
    images = images / 255 if cfg.default_scope == "mmwin" else images.byte()
    samples = [_create_sample(cfg.default_scope, image) for image in images]
    return dict(
        inputs=images if cfg.default_scope == "mmpretrain" else list(images), data_samples=samples
    )


def _create_sample(scope: str, image: torch.Tensor) -> BaseDataElement:
    meta = dict(img_shape=IMAGE_SIZE, ori_shape=IMAGE_SIZE, scale_factor=(1.0, 1.0), name="image")
    if scope == "mmwin":
        return BaseDataElement(metainfo=meta, target=image.flip(0))
    if scope == "mmpretrain":
        from mmpretrain.structures import DataSample

        return DataSample().set_gt_label(1)
    if scope == "mmseg":
        from mmseg.structures import SegDataSample

        return SegDataSample(metainfo=meta, gt_sem_seg=PixelData(data=image[:1].long() % 150))
    from mmdet.structures import DetDataSample
    from mmdet.structures.mask import BitmapMasks

    boxes, masks = torch.tensor([[4, 4, 60, 50], [40, 10, 90, 60.0]]), image[:2] % 2
    instances = InstanceData(
        bboxes=boxes, labels=torch.arange(2), masks=BitmapMasks(masks.numpy(), *IMAGE_SIZE)
    )
    stuff = PixelData(sem_seg=image[:1] % 100)
    return DetDataSample(metainfo=meta, gt_instances=instances, gt_sem_seg=stuff)


def build_denoiser_run_config(directory: Path, iterations: int) -> Config:
    """Return a config that trains a denoiser in `directory`, resuming any previous run."""
    for index in range(4):
        pixels = np.random.default_rng(index).integers(256, size=(32, 32, 3), dtype=np.uint8)
        write_png(directory / "images" / f"{index}.png", pixels)
    cfg = build_tiny_config("denoise_uformer_b_sidd")
    transforms = ("LoadImagePair", "AddGaussianNoise", "PackImagePair")
    cfg.train_dataloader = dict(
        batch_size=2,
        pin_memory=False,
        sampler=dict(type="DefaultSampler"),
        dataset=dict(
            type="mmwin.CleanImageDataset",
            data_prefix=dict(target=str(directory / "images")),
            pipeline=[dict(type=f"mmwin.{transform}") for transform in transforms],
        ),
    )
    cfg.train_dataloader.dataset.pipeline[1].sigma = 25
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = cfg.param_scheduler = None
    cfg.train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=iterations // 2)
    cfg.default_hooks.update(checkpoint=dict(type="CheckpointHook", interval=1), curves=None)
    cfg.update(work_dir=str(directory / "run"), resume=True, log_level="WARNING", custom_hooks=[])
    return cfg

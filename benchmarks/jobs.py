"""The configs of the short training and test runs that compare mmwin with the toolboxes."""

from dataclasses import dataclass
from pathlib import Path

import torch
from mmengine import Config
from mmengine.registry import MODELS, init_default_scope

from mmwin.config import load_config
from mmwin.config.utils import get_dataset_config
from tests.utils.upstream_configs import to_upstream_config

BATCH_SIZE = 2


@dataclass(frozen=True)
class Job:
    name: str
    config: str  # with a placeholder for the backbone family
    library: str


JOBS = (
    Job("Mask R-CNN", "mask_rcnn_{}_t_coco", "mmdet"),
    Job("UperNet", "upernet_{}_t_ade20k", "mmseg"),
)


def build_job_config(
    job: Job,
    family: str,
    data_root: Path,
    *,
    is_upstream: bool,
    iteration_count: int,
    test_image_count: int,
    batch_size: int = BATCH_SIZE,
) -> Config:
    """Return CSWin's recipe, which has one image scale, with the model of `family`.

    Args:
        job: The task and its toolbox.
        family: "swin" or "cswin".
        data_root: The directory that contains `coco/` and `ade/`.
        is_upstream: Use the toolbox's backbone, heads and transforms in place of mmwin's.
        iteration_count: The length of the training run.
        test_image_count: The number of test images. ADE20K's three are repeated.
        batch_size: Images per training iteration.
    """
    cfg = load_config(job.config.format("cswin"))
    cfg.model = load_config(job.config.format(family)).model
    cfg.model.backbone.init_cfg = None
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    cfg.randomness = dict(seed=0)
    cfg.optim_wrapper.accumulative_counts = 1
    cfg.default_hooks.checkpoint = dict(type="CheckpointHook", interval=-1)
    for key in ("model", "train_dataloader", "test_dataloader") if is_upstream else ():
        cfg[key] = to_upstream_config(cfg[key])
    train, test = cfg.train_dataloader, cfg.test_dataloader
    train.batch_size = batch_size
    if job.library == "mmseg":
        ade_root = str(data_root / "ade/ADEChallengeData2016")
        train.dataset.data_root = test.dataset.data_root = ade_root
        test.dataset = dict(type="RepeatDataset", times=test_image_count // 3, dataset=test.dataset)
        cfg.train_cfg.max_iters = iteration_count
        return cfg
    train.dataset.data_root = test.dataset.data_root = str(data_root / "coco")
    cfg.test_evaluator.ann_file = str(data_root / "coco" / test.dataset.ann_file)
    train.update(batch_sampler=None, sampler=dict(type="DefaultSampler", shuffle=False))
    test.dataset.indices = test_image_count
    train.dataset.indices, cfg.train_cfg.max_epochs = batch_size * iteration_count, 1
    # A random RPN misses every object. Sample 64 positive boxes per image, as a trained RPN does.
    rcnn = cfg.model.train_cfg.rcnn
    rcnn.assigner.update(pos_iou_thr=0.02, neg_iou_thr=0.02)
    rcnn.sampler.pos_fraction = 0.125
    return cfg


def shrink_job_config(cfg: Config) -> None:
    """Make Swin-T, the heads and the images small. The depth, and so the launches, stay."""
    model, width = cfg.model, 16
    model.backbone.embed_dims, channels = 24, [24, 48, 96, 192]
    for loader in (cfg.train_dataloader, cfg.test_dataloader):
        for transform in get_dataset_config(loader)["pipeline"]:
            transform.update({key: (96, 64) for key in ("scale", "crop_size") if key in transform})
    if "decode_head" in model:
        model.data_preprocessor.size = (96, 64)
        model.decode_head.update(in_channels=channels, channels=width)
        model.auxiliary_head.update(in_channels=channels[2], channels=width)
        return
    model.neck.update(in_channels=channels, out_channels=width)
    model.rpn_head.update(in_channels=width, feat_channels=width)
    roi_head = model.roi_head
    roi_head.bbox_roi_extractor.out_channels = roi_head.mask_roi_extractor.out_channels = width
    roi_head.bbox_head.update(in_channels=width, fc_out_channels=width)
    roi_head.mask_head.update(in_channels=width, conv_out_channels=width)
    model.train_cfg.rcnn.sampler.num = model.test_cfg.rpn.max_per_img = 64


def save_random_weights(cfg: Config, path: Path) -> None:
    """Save initial weights, with which a detector finds the full 100 objects in every image."""
    init_default_scope(cfg.default_scope)
    torch.manual_seed(0)
    model = MODELS.build(cfg.model)
    model.init_weights()
    if hasattr(model, "roi_head"):
        model.roi_head.bbox_head.fc_cls.bias.data[:2] = 6
    torch.save({"state_dict": model.state_dict(), "meta": {}}, path)

"""Shipped configs reduced to run in about a second, and writers of minimal datasets for them."""

import json

import numpy as np
from PIL import Image

BACKBONE_CONFIG = dict(
    _delete_=True,
    type="mmwin.CSWinTransformer",
    embed_dims=8,
    depths=(1, 1, 1, 1),
    num_heads=(2, 2, 2, 2),
    drop_path_rate=0.1,
)

DETECTOR_CONFIG = f"""
_base_ = "mmwin::cswin/mask_rcnn_cswin_t_coco.py"
model = dict(
    backbone={BACKBONE_CONFIG},
    neck=dict(in_channels=[8, 16, 32, 64], out_channels=8),
    rpn_head=dict(in_channels=8, feat_channels=8),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=8),
        mask_roi_extractor=dict(out_channels=8),
        bbox_head=dict(in_channels=8, fc_out_channels=8),
        mask_head=dict(in_channels=8, conv_out_channels=8),
    ),
    train_cfg=dict(rpn_proposal=dict(max_per_img=20)),
    test_cfg=dict(rpn=dict(max_per_img=20), rcnn=dict(score_thr=0.0, max_per_img=3)),
)
train, test = _base_.train_pipeline, _base_.test_pipeline
train[2].scale = test[1].scale = (64, 64)
train_dataloader = dict(num_workers=0, dataset=dict(pipeline=train))
val_dataloader = test_dataloader = dict(num_workers=0, dataset=dict(pipeline=test))
train_cfg = dict(max_epochs=1)
"""

SEGMENTOR_CONFIG = f"""
_base_ = "mmwin::cswin/upernet_cswin_t_ade20k.py"
model = dict(
    data_preprocessor=dict(size=(64, 64)),
    backbone={BACKBONE_CONFIG},
    decode_head=dict(in_channels=[8, 16, 32, 64], channels=8),
    auxiliary_head=dict(in_channels=32, channels=8),
)
train, test, tta_pipeline = _base_.train_pipeline, _base_.test_pipeline, _base_.tta_pipeline
train[2].scale = train[3].crop_size = test[1].scale = (64, 64)
tta_pipeline[1].transforms[0] = [test[1]]
train_dataloader = dict(num_workers=0, dataset=dict(pipeline=train))
val_dataloader = test_dataloader = dict(num_workers=0, dataset=dict(pipeline=test))
train_cfg = dict(max_iters=2)
randomness = dict(seed=0)
"""

CLASSIFIER_CONFIG = f"""
_base_ = "mmwin::cswin/cls_cswin_t_in1k.py"
model = dict(
    backbone={dict(BACKBONE_CONFIG, out_indices=(3,))}, head=dict(in_channels=64), train_cfg=None
)
steps = [dict(type="LoadImageFromFile"), dict(type="Resize", scale=32), dict(type="PackInputs")]
train_dataloader = val_dataloader = test_dataloader = dict(
    batch_size=6, num_workers=0, dataset=dict(pipeline=steps)
)
optim_wrapper = dict(optimizer=dict(lr=3e-3))
auto_scale_lr = dict(base_batch_size=6)
default_hooks = dict(curves=None)
custom_hooks = []
randomness = dict(seed=0)
"""


def write_color_dataset(data_root, class_names=("blue", "green", "red")):
    """Write noisy images in one directory per color. Swapping RGB and BGR swaps two classes."""
    rng = np.random.default_rng(0)
    for split, image_count in [("train", 6), ("val", 2)]:
        for channel, name in zip((2, 1, 0), class_names, strict=True):
            (data_root / split / name).mkdir(parents=True)
            for index in range(image_count):
                pixels = rng.integers(0, 100, (32, 32, 3), np.uint8)
                pixels[..., channel] += 150
                Image.fromarray(pixels).save(data_root / split / name / f"{index}.png")


def write_square_image(path, background, foreground):
    """Write a 48×64 image of the value `background` with a square of the value `foreground`."""
    pixels = np.full((48, 64, *np.shape(background)), background, np.uint8)
    pixels[10:40, 10:40] = foreground
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_coco_dataset(data_root):
    square = dict(bbox=[10, 10, 30, 30], segmentation=[[10, 10, 40, 10, 40, 40, 10, 40]], area=900)
    from mmdet.datasets import CocoDataset

    annotations = dict(
        info={},
        categories=[dict(id=i, name=n) for i, n in enumerate(CocoDataset.METAINFO["classes"], 1)],
        images=[dict(id=i, file_name=f"{i}.png", height=48, width=64) for i in (1, 2)],
        annotations=[dict(id=i, image_id=i, category_id=1, iscrowd=0, **square) for i in (1, 2)],
    )
    (data_root / "coco/annotations").mkdir(parents=True)
    for split in ("train2017", "val2017"):
        (data_root / f"coco/annotations/instances_{split}.json").write_text(json.dumps(annotations))
        for i in (1, 2):
            write_square_image(data_root / f"coco/{split}/{i}.png", (0, 80 * i, 0), 255)


def write_ade20k_dataset(data_root):
    root = data_root / "ade/ADEChallengeData2016"
    for split in ("training", "validation"):
        for i in (1, 2):
            write_square_image(root / f"images/{split}/{i}.jpg", (0, 80 * i, 0), 255)
            write_square_image(root / f"annotations/{split}/{i}.png", i, 3)

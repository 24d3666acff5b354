# HTC's semantic head also learns from COCO-Stuff's label maps.
_base_ = "mmdet::_base_/datasets/coco_instance_semantic.py"

train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="mmwin.LoadAnnotations", with_bbox=True, with_mask=True, with_seg=True),
    dict(type="RandomResize", scale=[(1600, 400), (1600, 1400)], keep_ratio=True),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
# Short sides of 600 to 1400, within the training range. Unconfirmed: no config was released.
tta_scale_ratios = (1.0, 0.75, 1.25, 1.5, 1.75)

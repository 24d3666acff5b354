# No detection code was released. Unconfirmed, and taken from Swin's recipe: the warm-up, the
# exemptions from weight decay, the neck and the heads.
_base_ = [
    "../_base_/models/mask_rcnn.py",
    "../_base_/backbones/cswin_t.py",
    "../_base_/datasets/coco_masks.py",
    "../_base_/schedules/coco_1x.py",
]

model = dict(
    backbone=dict(_base_.cswin_t, drop_path_rate=0.1),
    neck=dict(in_channels=_base_.cswin_t_channels),
)

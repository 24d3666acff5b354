# No config was released. Unconfirmed, and taken from mmdet's ATSS: the neck and the head.
_base_ = [
    "../_base_/models/atss.py",
    "../_base_/backbones/swin_t.py",
    "../_base_/datasets/coco_boxes_multiscale.py",
    "../_base_/schedules/coco_3x.py",
]

model = dict(
    backbone=dict(_base_.swin_t, drop_path_rate=0.2),
    neck=dict(in_channels=_base_.swin_t_channels[1:]),
)

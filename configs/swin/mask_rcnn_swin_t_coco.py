_base_ = [
    "../_base_/models/mask_rcnn.py",
    "../_base_/backbones/swin_t.py",
    "../_base_/datasets/coco_masks_multiscale.py",
    "../_base_/schedules/coco_1x.py",
]

model = dict(
    backbone=dict(_base_.swin_t, drop_path_rate=0.1),
    neck=dict(in_channels=_base_.swin_t_channels),
)

# No config was released. Unconfirmed, and taken from mmdet's Sparse R-CNN: the neck, the heads and
# the gradient clipping. Its 300 proposals give the paper's FLOPs.
_base_ = [
    "../_base_/models/sparse_rcnn.py",
    "../_base_/backbones/swin_t.py",
    "../_base_/datasets/coco_boxes_multiscale.py",
    "../_base_/schedules/coco_3x.py",
]

model = dict(
    backbone=dict(_base_.swin_t, drop_path_rate=0.2),
    neck=dict(in_channels=_base_.swin_t_channels),
)
optim_wrapper = dict(clip_grad=dict(max_norm=1))
fine_tuning = dict(lr=2.5e-5)  # mmdet's rate for this detector

# Mask R-CNN's recipe for data with boxes only. It is not one of the paper's experiments.
_base_ = [
    "../_base_/models/faster_rcnn.py",
    "../_base_/backbones/swin_t.py",
    "../_base_/datasets/coco_boxes_multiscale.py",
    "../_base_/schedules/coco_1x.py",
]

model = dict(
    backbone=dict(_base_.swin_t, drop_path_rate=0.1),
    neck=dict(in_channels=_base_.swin_t_channels),
)

# Mask R-CNN's recipe for data with boxes only. It is not one of the paper's experiments.
_base_ = [
    "../_base_/models/faster_rcnn.py",
    "../_base_/backbones/cswin_t.py",
    "mmdet::_base_/datasets/coco_detection.py",
    "../_base_/schedules/coco_1x.py",
]

model = dict(
    backbone=dict(_base_.cswin_t, drop_path_rate=0.1),
    neck=dict(in_channels=_base_.cswin_t_channels),
)

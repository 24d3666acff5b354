# The paper's HTC++ without InstaBoost and without its extra global attention layer. No config was
# released. Unconfirmed: the window size, the test size, and the heads, which are mmdet's HTC with
# the box heads of Swin's Cascade Mask R-CNN.
_base_ = [
    "../_base_/models/htc.py",
    "../_base_/backbones/swin_b_22k.py",
    "../_base_/datasets/coco_stuff_multiscale.py",
    "../_base_/schedules/coco_6x.py",
]

model = dict(
    backbone=dict(_base_.swin_b_22k, drop_path_rate=0.2),
    neck=dict(in_channels=_base_.swin_b_22k_channels),
)

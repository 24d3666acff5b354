_base_ = ["./mask_rcnn_swin_t_coco.py", "../_base_/backbones/swin_b.py"]

model = dict(
    backbone=dict(_base_.swin_b, drop_path_rate=0.3),  # unconfirmed
    neck=dict(in_channels=_base_.swin_b_channels),
)

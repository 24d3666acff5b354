_base_ = ["./cascade_mask_rcnn_cswin_t_3x_coco.py", "../_base_/backbones/cswin_b.py"]

model = dict(
    backbone=dict(_base_.cswin_b, drop_path_rate=0.5),
    neck=dict(in_channels=_base_.cswin_b_channels),
)

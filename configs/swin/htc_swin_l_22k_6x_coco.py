_base_ = ["./htc_swin_b_22k_6x_coco.py", "../_base_/backbones/swin_l_22k.py"]

model = dict(
    backbone=_base_.swin_l_22k,
    neck=dict(in_channels=_base_.swin_l_22k_channels),
)

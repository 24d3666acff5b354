_base_ = ["./sem_fpn_swin_t_ade20k.py", "../_base_/backbones/swin_b.py"]

model = dict(
    backbone=_base_.swin_b,
    neck=dict(in_channels=_base_.swin_b_channels),
)

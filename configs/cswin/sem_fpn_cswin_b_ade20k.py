_base_ = ["./sem_fpn_cswin_t_ade20k.py", "../_base_/backbones/cswin_b.py"]

model = dict(
    backbone=dict(_base_.cswin_b, drop_path_rate=0.6),  # unconfirmed
    neck=dict(in_channels=_base_.cswin_b_channels),
)

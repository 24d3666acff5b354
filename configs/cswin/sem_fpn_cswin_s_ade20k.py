_base_ = ["./sem_fpn_cswin_t_ade20k.py", "../_base_/backbones/cswin_s.py"]

model = dict(
    backbone=dict(_base_.cswin_s, drop_path_rate=0.4),  # unconfirmed
)

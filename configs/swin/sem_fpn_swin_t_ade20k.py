# The CSWin paper's baseline. No config was released; the drop path is UperNet's.
_base_ = [
    "../_base_/models/sem_fpn.py",
    "../_base_/backbones/swin_t.py",
    "../_base_/datasets/ade20k_aligned.py",
    "../_base_/schedules/ade20k_80k.py",
]

model = dict(
    backbone=dict(_base_.swin_t, drop_path_rate=0.3),  # unconfirmed
    neck=dict(in_channels=_base_.swin_t_channels),
)

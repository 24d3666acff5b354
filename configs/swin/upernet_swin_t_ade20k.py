_base_ = [
    "../_base_/models/upernet.py",
    "../_base_/backbones/swin_t.py",
    "../_base_/datasets/ade20k.py",
    "../_base_/schedules/ade20k_160k.py",
]

model = dict(
    backbone=dict(_base_.swin_t, drop_path_rate=0.3),
    decode_head=dict(in_channels=_base_.swin_t_channels),
    auxiliary_head=dict(in_channels=_base_.swin_t_channels[2]),
)

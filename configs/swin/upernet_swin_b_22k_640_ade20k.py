# No config was released, so the window size is unconfirmed.
_base_ = [
    "../_base_/models/upernet.py",
    "../_base_/backbones/swin_b_22k.py",
    "../_base_/datasets/ade20k_640.py",
    "../_base_/schedules/ade20k_160k.py",
]

model = dict(
    backbone=dict(_base_.swin_b_22k, drop_path_rate=0.3),  # unconfirmed
    decode_head=dict(in_channels=_base_.swin_b_22k_channels),
    auxiliary_head=dict(in_channels=_base_.swin_b_22k_channels[2]),
    data_preprocessor=dict(size=_base_.crop_size),
)

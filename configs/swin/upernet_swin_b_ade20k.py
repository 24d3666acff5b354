_base_ = ["./upernet_swin_t_ade20k.py", "../_base_/backbones/swin_b.py"]

model = dict(
    backbone=_base_.swin_b,
    decode_head=dict(in_channels=_base_.swin_b_channels),
    auxiliary_head=dict(in_channels=_base_.swin_b_channels[2]),
)

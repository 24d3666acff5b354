_base_ = ["./upernet_swin_b_22k_640_ade20k.py", "../_base_/backbones/swin_l_22k.py"]

model = dict(
    backbone=_base_.swin_l_22k,
    decode_head=dict(in_channels=_base_.swin_l_22k_channels),
    auxiliary_head=dict(in_channels=_base_.swin_l_22k_channels[2]),
)

_base_ = ["./upernet_cswin_l_22k_640_ade20k.py", "../_base_/backbones/cswin_b_22k.py"]

model = dict(
    backbone=_base_.cswin_b_22k,
    decode_head=dict(in_channels=_base_.cswin_b_22k_channels),
    auxiliary_head=dict(in_channels=_base_.cswin_b_22k_channels[2]),
)

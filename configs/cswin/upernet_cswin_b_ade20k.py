_base_ = "./upernet_cswin_t_ade20k.py"

model = dict(
    backbone=dict(
        arch="base",
        drop_path_rate=0.6,
        init_cfg=dict(checkpoint=f"{_base_.release}/cswin_base_224.pth"),
    ),
    decode_head=dict(in_channels=[96, 192, 384, 768]),
    auxiliary_head=dict(in_channels=384),
)

_base_ = "./cls_swin_b_22k_384_in1k.py"

model = dict(
    backbone=dict(
        arch="large",
        init_cfg=dict(checkpoint=f"{_base_.release}/swin_large_patch4_window12_384_22k.pth"),
    ),
    head=dict(in_channels=1536),
)

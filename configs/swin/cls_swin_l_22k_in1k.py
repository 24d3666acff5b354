_base_ = "./cls_swin_b_22k_in1k.py"

model = dict(
    backbone=dict(
        arch="large",
        init_cfg=dict(checkpoint=f"{_base_.release}/swin_large_patch4_window7_224_22k.pth"),
    ),
    head=dict(in_channels=1536),
)

_base_ = "./mask_rcnn_swin_t_3x_coco.py"

model = dict(
    backbone=dict(
        arch="base",
        drop_path_rate=0.3,  # unconfirmed
        init_cfg=dict(checkpoint=f"{_base_.release}/swin_base_patch4_window7_224.pth"),
    ),
    neck=dict(in_channels=[128, 256, 512, 1024]),
)

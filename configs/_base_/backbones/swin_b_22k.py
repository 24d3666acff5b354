swin_b_22k = dict(
    type="mmwin.SwinTransformer",
    arch="base",
    init_cfg=dict(
        type="Pretrained",
        checkpoint=(
            "https://github.com/SwinTransformer/storage/releases/download/v1.0.0/"
            "swin_base_patch4_window7_224_22k.pth"
        ),
    ),
)
swin_b_22k_channels = [128, 256, 512, 1024]

swin_s = dict(
    type="mmwin.SwinTransformer",
    arch="small",
    init_cfg=dict(
        type="Pretrained",
        checkpoint=(
            "https://github.com/SwinTransformer/storage/releases/download/v1.0.0/"
            "swin_small_patch4_window7_224.pth"
        ),
    ),
)
swin_s_channels = [96, 192, 384, 768]

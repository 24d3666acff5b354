cswin_s = dict(
    type="mmwin.CSWinTransformer",
    arch="small",
    init_cfg=dict(
        type="Pretrained",
        checkpoint=(
            "https://github.com/microsoft/CSWin-Transformer/releases/download/v0.1.0/"
            "cswin_small_224.pth"
        ),
    ),
)
cswin_s_channels = [64, 128, 256, 512]

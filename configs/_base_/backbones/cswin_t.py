cswin_t = dict(
    type="mmwin.CSWinTransformer",
    arch="tiny",
    init_cfg=dict(
        type="Pretrained",
        checkpoint=(
            "https://github.com/microsoft/CSWin-Transformer/releases/download/v0.1.0/"
            "cswin_tiny_224.pth"
        ),
    ),
)
cswin_t_channels = [64, 128, 256, 512]

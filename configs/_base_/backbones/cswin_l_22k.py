cswin_l_22k = dict(
    type="mmwin.CSWinTransformer",
    arch="large",
    init_cfg=dict(
        type="Pretrained",
        checkpoint=(
            "https://github.com/microsoft/CSWin-Transformer/releases/download/v0.1.0/"
            "cswin_large_22k_224.pth"
        ),
    ),
)
cswin_l_22k_channels = [144, 288, 576, 1152]

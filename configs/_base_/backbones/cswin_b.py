cswin_b = dict(
    type="mmwin.CSWinTransformer",
    arch="base",
    init_cfg=dict(
        type="Pretrained",
        checkpoint=(
            "https://github.com/microsoft/CSWin-Transformer/releases/download/v0.1.0/"
            "cswin_base_224.pth"
        ),
    ),
)
cswin_b_channels = [96, 192, 384, 768]

# The authors released no CSWin-B trained on ImageNet-22K. Give your own with --pretrained.
cswin_b_22k = dict(
    type="mmwin.CSWinTransformer",
    arch="base",
    init_cfg=dict(
        type="Pretrained",
        checkpoint="pretrained/cswin_base_22k_224.pth",
    ),
)
cswin_b_22k_channels = [96, 192, 384, 768]

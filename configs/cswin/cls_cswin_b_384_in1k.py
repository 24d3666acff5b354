_base_ = [
    "../_base_/models/classifier.py",
    "../_base_/datasets/imagenet_cswin_384.py",
    "../_base_/schedules/imagenet_cswin_384.py",
]

release = "https://github.com/microsoft/CSWin-Transformer/releases/download/v0.1.0"
model = dict(
    backbone=dict(
        type="mmwin.CSWinTransformer",
        arch="base",
        stripe_widths=(1, 2, 12, 12),
        drop_path_rate=0.7,
    ),
    head=dict(in_channels=768),
    train_cfg=dict(augments=[dict(type="Mixup", alpha=0.1), dict(type="CutMix", alpha=0.1)]),
    init_cfg=dict(type="Pretrained", checkpoint=f"{release}/cswin_base_224.pth"),
)

_base_ = [
    "../_base_/models/classifier.py",
    "../_base_/datasets/imagenet_cswin_224.py",
    "../_base_/schedules/imagenet_cswin_22k.py",
]

release = "https://github.com/microsoft/CSWin-Transformer/releases/download/v0.1.0"
model = dict(
    backbone=dict(
        type="mmwin.CSWinTransformer",
        arch="large",
        drop_path_rate=0.2,
        init_cfg=dict(type="Pretrained", checkpoint=f"{release}/cswin_large_22k_224.pth"),
    ),
    head=dict(in_channels=1152),
    train_cfg=dict(augments=[dict(type="Mixup", alpha=0.01), dict(type="CutMix", alpha=0.3)]),
)
train_dataloader = dict(batch_size=64)

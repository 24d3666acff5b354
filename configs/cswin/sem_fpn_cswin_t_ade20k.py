# No config was released; the drop path is UperNet's.
_base_ = [
    "../_base_/models/sem_fpn.py",
    "../_base_/datasets/ade20k_aligned.py",
    "../_base_/schedules/ade20k_80k.py",
]

release = "https://github.com/microsoft/CSWin-Transformer/releases/download/v0.1.0"
model = dict(
    backbone=dict(
        type="mmwin.CSWinTransformer",
        arch="tiny",
        drop_path_rate=0.3,  # unconfirmed
        init_cfg=dict(type="Pretrained", checkpoint=f"{release}/cswin_tiny_224.pth"),
    ),
    neck=dict(in_channels=[64, 128, 256, 512]),
)

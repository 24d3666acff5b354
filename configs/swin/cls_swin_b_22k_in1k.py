# The head starts afresh, where the authors copy its 1000 rows from the 22K head.
_base_ = [
    "../_base_/models/classifier.py",
    "../_base_/datasets/imagenet_swin_224.py",
    "../_base_/schedules/imagenet_swin_finetune.py",
]

release = "https://github.com/SwinTransformer/storage/releases/download/v1.0.0"
model = dict(
    backbone=dict(
        type="mmwin.SwinTransformer",
        arch="base",
        pad_small_map=False,
        drop_path_rate=0.2,
        init_cfg=dict(
            type="Pretrained", checkpoint=f"{release}/swin_base_patch4_window7_224_22k.pth"
        ),
    ),
    head=dict(in_channels=1024),
)

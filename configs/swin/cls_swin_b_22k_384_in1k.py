# The head starts afresh, where the authors copy its 1000 rows from the 22K head. Unconfirmed: that
# they start from the 22K weights for 384 pixels rather than those for 224.
_base_ = [
    "../_base_/models/classifier.py",
    "../_base_/datasets/imagenet_swin_384.py",
    "../_base_/schedules/imagenet_swin_finetune.py",
]

release = "https://github.com/SwinTransformer/storage/releases/download/v1.0.0"
model = dict(
    backbone=dict(
        type="mmwin.SwinTransformer",
        arch="base",
        window_size=12,
        pad_small_map=False,
        drop_path_rate=0.2,
        init_cfg=dict(
            type="Pretrained", checkpoint=f"{release}/swin_base_patch4_window12_384_22k.pth"
        ),
    ),
    head=dict(in_channels=1024),
)
optim_wrapper = dict(accumulative_counts=2)  # 8 GPUs with 64 images each, twice

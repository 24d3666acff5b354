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
        drop_path_rate=0.5,
    ),
    head=dict(in_channels=1024),
    init_cfg=dict(type="Pretrained", checkpoint=f"{release}/swin_base_patch4_window7_224.pth"),
)
optim_wrapper = dict(accumulative_counts=2)  # 8 GPUs with 64 images each, twice

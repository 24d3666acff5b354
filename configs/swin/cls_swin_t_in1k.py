_base_ = [
    "../_base_/models/classifier.py",
    "../_base_/datasets/imagenet_swin_224.py",
    "../_base_/schedules/imagenet_swin.py",
]

model = dict(
    backbone=dict(
        type="mmwin.SwinTransformer", arch="tiny", pad_small_map=False, drop_path_rate=0.2
    ),
    head=dict(in_channels=768),
)

_base_ = [
    "../_base_/models/classifier.py",
    "../_base_/datasets/imagenet_cswin_224.py",
    "../_base_/schedules/imagenet_cswin.py",
]

model = dict(
    backbone=dict(type="mmwin.CSWinTransformer", arch="tiny", drop_path_rate=0.2),
    head=dict(in_channels=512),
)

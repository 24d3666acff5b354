# No detection code was released. Unconfirmed, and taken from Swin's recipe: the random crop, the
# warm-up, the exemptions from weight decay, the neck and the heads.
_base_ = [
    "../_base_/models/cascade_mask_rcnn.py",
    "../_base_/datasets/coco_masks_multiscale.py",
    "../_base_/schedules/coco_3x.py",
]

release = "https://github.com/microsoft/CSWin-Transformer/releases/download/v0.1.0"
model = dict(
    backbone=dict(
        type="mmwin.CSWinTransformer",
        arch="tiny",
        drop_path_rate=0.1,
        init_cfg=dict(type="Pretrained", checkpoint=f"{release}/cswin_tiny_224.pth"),
    ),
    neck=dict(in_channels=[64, 128, 256, 512]),
)

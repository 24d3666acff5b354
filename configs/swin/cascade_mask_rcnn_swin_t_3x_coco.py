_base_ = [
    "../_base_/models/cascade_mask_rcnn.py",
    "../_base_/datasets/coco_masks_multiscale.py",
    "../_base_/schedules/coco_3x.py",
]

release = "https://github.com/SwinTransformer/storage/releases/download/v1.0.0"
model = dict(
    backbone=dict(
        type="mmwin.SwinTransformer",
        arch="tiny",
        drop_path_rate=0.2,
        init_cfg=dict(type="Pretrained", checkpoint=f"{release}/swin_tiny_patch4_window7_224.pth"),
    ),
    neck=dict(in_channels=[96, 192, 384, 768]),
)

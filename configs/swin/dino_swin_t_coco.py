# In neither paper. The drop path rate is that of mmdet's DINO with Swin-L.
_base_ = ["../_base_/recipes/dino_coco.py", "../_base_/backbones/swin_t.py"]

model = dict(
    backbone=dict(_base_.swin_t, drop_path_rate=0.2),
    neck=dict(in_channels=_base_.swin_t_channels[1:]),
)

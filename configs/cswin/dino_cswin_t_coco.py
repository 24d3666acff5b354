# In neither paper. The drop path rate is that of the Swin-T config.
_base_ = ["../_base_/recipes/dino_coco.py", "../_base_/backbones/cswin_t.py"]

model = dict(
    backbone=dict(_base_.cswin_t, drop_path_rate=0.2),
    neck=dict(in_channels=_base_.cswin_t_channels[1:]),
)

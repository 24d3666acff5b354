# In neither paper. It equals mmseg's own recipe for Swin-T.
_base_ = ["../_base_/recipes/mask2former_ade20k.py", "../_base_/backbones/swin_t.py"]

model = dict(
    backbone=dict(_base_.swin_t, drop_path_rate=0.3),
    decode_head=dict(in_channels=_base_.swin_t_channels),
)

# No config was released. Unconfirmed: the last stage's 24 heads, which are those of the released
# classifier.
_base_ = [
    "../_base_/models/upernet.py",
    "../_base_/backbones/cswin_l_22k.py",
    "../_base_/datasets/ade20k_640.py",
    "../_base_/schedules/ade20k_160k.py",
]

model = dict(
    backbone=dict(_base_.cswin_l_22k, drop_path_rate=0.6),  # unconfirmed
    decode_head=dict(in_channels=_base_.cswin_l_22k_channels),
    auxiliary_head=dict(in_channels=_base_.cswin_l_22k_channels[2]),
    data_preprocessor=dict(size=_base_.crop_size),
)
optim_wrapper = dict(paramwise_cfg=dict(custom_keys={"patch_embed.norm": dict(decay_mult=1)}))

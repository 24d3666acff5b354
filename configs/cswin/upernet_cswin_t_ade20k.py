_base_ = [
    "../_base_/models/upernet.py",
    "../_base_/backbones/cswin_t.py",
    "../_base_/datasets/ade20k.py",
    "../_base_/schedules/ade20k_160k.py",
]

model = dict(
    backbone=dict(_base_.cswin_t, drop_path_rate=0.3),
    decode_head=dict(in_channels=_base_.cswin_t_channels),
    auxiliary_head=dict(in_channels=_base_.cswin_t_channels[2]),
)
# The authors' recipe decays the stem's norm, because their name for it lacks "norm".
optim_wrapper = dict(paramwise_cfg=dict(custom_keys={"patch_embed.norm": dict(decay_mult=1)}))

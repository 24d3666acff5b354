# Ablation: a relative position bias in place of LePE. No code was released. Unconfirmed: the
# tables, which have Swin's layout and no weight decay, and that offsets beyond those of a 224x224
# image are clipped.
_base_ = "./cls_cswin_t_in1k.py"

model = dict(backbone=dict(position="relative"))
optim_wrapper = dict(
    paramwise_cfg=dict(custom_keys=dict(relative_position_bias_table=dict(decay_mult=0)))
)

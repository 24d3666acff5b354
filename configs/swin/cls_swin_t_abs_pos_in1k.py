# Ablation: an absolute position embedding in place of the relative bias.
_base_ = "./cls_swin_t_in1k.py"

model = dict(backbone=dict(relative_position_bias=False, use_abs_pos_embed=True))

# Ablation: an absolute position embedding beside the relative bias.
_base_ = "./cls_swin_t_in1k.py"

model = dict(backbone=dict(use_abs_pos_embed=True))

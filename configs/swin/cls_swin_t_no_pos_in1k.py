# Ablation: no position term.
_base_ = "./cls_swin_t_in1k.py"

model = dict(backbone=dict(relative_position_bias=False))

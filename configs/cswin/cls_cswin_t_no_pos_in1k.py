# Ablation: no position encoding.
_base_ = "./cls_cswin_t_in1k.py"

model = dict(backbone=dict(position="none"))

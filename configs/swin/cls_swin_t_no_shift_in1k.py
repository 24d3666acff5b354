# Ablation: every block uses the same windows.
_base_ = "./cls_swin_t_in1k.py"

model = dict(backbone=dict(shift=False))

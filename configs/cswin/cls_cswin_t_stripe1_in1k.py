# Ablation: stripes one token wide in every stage that has stripes.
_base_ = "./cls_cswin_t_in1k.py"

model = dict(backbone=dict(stripe_widths=(1, 1, 1, 1)))

# Ablation: the two directions one after the other rather than side by side. No code was released,
# so the details are unconfirmed.
_base_ = "./cls_cswin_t_in1k.py"

model = dict(backbone=dict(sequential=True))

# Ablation: a conditional position encoding in place of LePE. No code was released, so the details
# are unconfirmed.
_base_ = "./cls_cswin_t_in1k.py"

model = dict(backbone=dict(position="conditional"))

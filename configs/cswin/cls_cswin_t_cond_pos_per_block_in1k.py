# Ablation: a conditional position encoding before every block (the paper's CPE*) in place of LePE.
# No code was released. Unconfirmed: that it is a residual 3x3 depthwise convolution.
_base_ = "./cls_cswin_t_in1k.py"

model = dict(backbone=dict(position="conditional_per_block"))

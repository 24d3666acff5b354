# The global block is unconfirmed, as in htc_swin_b_22k_global_6x_coco.py.
_base_ = "./htc_swin_l_22k_6x_coco.py"

model = dict(backbone=dict(final_global_attention=True))

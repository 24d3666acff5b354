# The paper's HTC++ without InstaBoost. The paper says only that a global self-attention layer
# follows the last stage. Unconfirmed: that it is a whole block, which fits the published parameter
# count, and that it has the last stage's heads and drop path, and no position bias.
_base_ = "./htc_swin_b_22k_6x_coco.py"

model = dict(backbone=dict(final_global_attention=True))

# Unconfirmed: no command was released. Give the result of cls_cswin_b_22k_in1k with --pretrained;
# this takes it, with its drop path, through the recipe for 384 pixels.
_base_ = "./cls_cswin_b_384_in1k.py"

model = dict(
    backbone=dict(drop_path_rate=0.2),
    init_cfg=dict(checkpoint="pretrained/cswin_base_22kto1k_224.pth"),
)

# Unconfirmed: no command was released. This takes the result of cls_cswin_l_22k_in1k, with its drop
# path, through CSWin-B's recipe for 384 pixels.
_base_ = "./cls_cswin_b_384_in1k.py"

model = dict(
    backbone=dict(arch="large", drop_path_rate=0.2),
    head=dict(in_channels=1152),
    init_cfg=dict(checkpoint=f"{_base_.release}/cswin_large_224.pth"),
)

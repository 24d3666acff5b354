# The authors released no CSWin-B trained on ImageNet-22K. Give your own with --pretrained. The
# recipe is CSWin-L's, and unconfirmed for this size.
_base_ = "./cls_cswin_l_22k_in1k.py"

model = dict(
    backbone=dict(
        arch="base",
        init_cfg=dict(checkpoint="pretrained/cswin_base_22k_224.pth"),
    ),
    head=dict(in_channels=768),
)

_base_ = "mmseg::_base_/models/fpn_r50.py"

model = dict(
    data_preprocessor=dict(size=(512, 512)),
    pretrained=None,
    backbone=dict(_delete_=True),
    neck=dict(type="mmwin.SegFPN"),
    decode_head=dict(type="mmwin.FPNHead", num_classes=150),
)

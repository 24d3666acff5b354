_base_ = "mmdet::_base_/models/faster-rcnn_r50_fpn.py"

model = dict(
    backbone=dict(_delete_=True),
    neck=dict(conv_cfg=dict(type="mmwin.Conv2d")),
    rpn_head=dict(type="mmwin.RPNHead"),
)

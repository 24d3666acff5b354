_base_ = "mmdet::_base_/models/mask-rcnn_r50_fpn.py"

model = dict(
    backbone=dict(_delete_=True),
    neck=dict(type="mmwin.FPN"),
    rpn_head=dict(type="mmwin.RPNHead"),
    roi_head=dict(
        type="mmwin.StandardRoIHead",
        bbox_roi_extractor=dict(type="mmwin.SingleRoIExtractor"),
        bbox_head=dict(type="mmwin.Shared2FCBBoxHead"),
        mask_roi_extractor=dict(type="mmwin.SingleRoIExtractor"),
        mask_head=dict(type="mmwin.FCNMaskHead"),
    ),
)

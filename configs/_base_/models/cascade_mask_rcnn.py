_base_ = ["mmdet::_base_/models/cascade-mask-rcnn_r50_fpn.py", "./giou_box_head.py"]

model = dict(
    backbone=dict(_delete_=True),
    neck=dict(type="mmwin.FPN"),
    rpn_head=dict(type="mmwin.RPNHead"),
    roi_head=dict(
        type="mmwin.CascadeRoIHead",
        bbox_roi_extractor=dict(type="mmwin.SingleRoIExtractor"),
        bbox_head=[dict(head, **_base_.giou_box_head) for head in _base_.model.roi_head.bbox_head],
        mask_roi_extractor=dict(type="mmwin.SingleRoIExtractor"),
        mask_head=dict(type="mmwin.FCNMaskHead"),
    ),
)

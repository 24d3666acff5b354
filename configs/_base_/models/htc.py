_base_ = ["mmdet::htc/htc_r50_fpn_1x_coco.py", "./giou_box_head.py"]

model = dict(_base_.model, backbone=dict())
model["roi_head"].bbox_head = [
    dict(head, **_base_.giou_box_head) for head in model["roi_head"].bbox_head
]
model["test_cfg"].rcnn.nms = dict(type="soft_nms", iou_threshold=0.5)
_base_.clear()  # mmdet's file also holds a data set and a schedule

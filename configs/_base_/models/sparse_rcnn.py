_base_ = "mmdet::sparse_rcnn/sparse-rcnn_r50_fpn_300-proposals_crop-ms-480-800-3x_coco.py"

model = dict(_base_.model, backbone=dict())
_base_.clear()  # mmdet's file also holds a data set and a schedule

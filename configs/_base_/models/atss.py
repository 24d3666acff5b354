_base_ = "mmdet::atss/atss_r50_fpn_1x_coco.py"

# The neck starts at stride 8, so the backbone need not return its first map.
model = dict(_base_.model, backbone=dict(out_indices=(1, 2, 3)))
model["neck"].start_level = 0
_base_.clear()  # mmdet's file also holds a data set and a schedule

_base_ = ["./mask_rcnn_swin_t_coco.py", "../_base_/backbones/swin_s.py"]

model = dict(
    backbone=dict(_base_.swin_s, drop_path_rate=0.2),  # unconfirmed
)

_base_ = ["./cascade_mask_rcnn_swin_t_3x_coco.py", "../_base_/backbones/swin_s.py"]

model = dict(backbone=_base_.swin_s)

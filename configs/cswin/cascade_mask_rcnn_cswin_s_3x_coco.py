_base_ = ["./cascade_mask_rcnn_cswin_t_3x_coco.py", "../_base_/backbones/cswin_s.py"]

model = dict(backbone=dict(_base_.cswin_s, drop_path_rate=0.3))

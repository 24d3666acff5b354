_base_ = ["./sem_fpn_swin_t_ade20k.py", "../_base_/backbones/swin_s.py"]

model = dict(backbone=_base_.swin_s)

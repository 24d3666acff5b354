_base_ = "./cls_cswin_t_in1k.py"

model = dict(backbone=dict(arch="small", drop_path_rate=0.4))

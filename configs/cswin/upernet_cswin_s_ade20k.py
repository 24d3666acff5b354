_base_ = "./upernet_cswin_t_ade20k.py"

model = dict(
    backbone=dict(
        arch="small",
        drop_path_rate=0.4,
        init_cfg=dict(checkpoint=f"{_base_.release}/cswin_small_224.pth"),
    ),
)

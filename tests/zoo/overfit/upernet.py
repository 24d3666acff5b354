# CSWin-T UperNet overfits three small ADE20K images, from random weights.
_base_ = "../../../configs/cswin/upernet_cswin_t_ade20k.py"

model = dict(data_preprocessor=dict(size=(96, 128)), backbone=dict(init_cfg=None, drop_path_rate=0))
load = dict(type="LoadImageFromFile")
annotate = dict(type="LoadAnnotations", reduce_zero_label=True)
resize = dict(type="Resize", scale=(128, 96), keep_ratio=False)
pack = dict(type="PackSegInputs")
loader = dict(num_workers=0, persistent_workers=False)
train_dataloader = dict(loader, batch_size=3, dataset=dict(pipeline=[load, annotate, resize, pack]))
val_dataloader = dict(loader, dataset=dict(pipeline=[load, resize, annotate, pack]))

optim_wrapper = dict(optimizer=dict(lr=5e-4), accumulative_counts=1)
train_cfg = dict(max_iters=60, val_interval=30)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, by_epoch=False, end=5),
    dict(type="PolyLR", by_epoch=False, begin=30, end=60),
]
default_hooks = dict(logger=dict(interval=10), checkpoint=dict(interval=60, save_optimizer=False))
randomness = dict(seed=0)

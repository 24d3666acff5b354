# From ImageNet-22K, with a new head: 30 epochs with batches of 512, then 10 at the last rate.
_base_ = "./imagenet.py"

optim_wrapper = dict(
    optimizer=dict(lr=2.5e-4, weight_decay=1e-8),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.05))),
)
train_cfg = dict(max_epochs=40)
param_scheduler = [dict(type="CosineAnnealingLR", eta_min=5e-7, T_max=30, begin=0, end=31)]
custom_hooks = [dict(type="EMAHook", momentum=1 - 0.9996, priority="ABOVE_NORMAL")]
auto_scale_lr = dict(base_batch_size=512)

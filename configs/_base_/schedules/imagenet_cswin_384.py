# From 224 to 384 pixels: 20 epochs with batches of 256, then 10 at the last rate.
_base_ = "./imagenet.py"

optim_wrapper = dict(optimizer=dict(lr=5e-6, weight_decay=1e-8))
train_cfg = dict(max_epochs=30)
param_scheduler = [dict(type="CosineAnnealingLR", eta_min=5e-7, T_max=20, begin=0, end=21)]
custom_hooks = [dict(type="EMAHook", momentum=1 - 0.9998, priority="ABOVE_NORMAL")]
auto_scale_lr = dict(base_batch_size=256)

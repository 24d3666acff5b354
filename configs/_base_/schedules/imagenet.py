# What the ImageNet schedules share.
_base_ = "mmpretrain::_base_/default_runtime.py"

custom_imports = dict(imports=["mmwin"])

optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="AdamW"))
mixed_precision = True  # on a GPU, as the authors trained
train_cfg = dict(type="EpochBasedTrainLoop", val_interval=1)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
auto_scale_lr = dict(enable=False)
default_hooks = dict(checkpoint=dict(max_keep_ckpts=3, save_best="auto"))

# With --data, in place of the paper's rate, batch and length.
fine_tuning = dict(lr=2e-4, batch_size=32, images_seen=40_000, min_epochs=10)

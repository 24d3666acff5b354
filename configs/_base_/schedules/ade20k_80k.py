# 80,000 iterations on 8 GPUs with 2 images each. The CSWin paper gives the rate and the weight
# decay, and defers to PVT for the rest.
_base_ = ["mmseg::_base_/schedules/schedule_80k.py", "mmseg::_base_/default_runtime.py"]

custom_imports = dict(imports=["mmwin"])

optimizer = dict(_delete_=True, type="AdamW", lr=1e-4, weight_decay=1e-4)
optim_wrapper = dict(optimizer=optimizer)
param_scheduler = [dict(type="PolyLR", power=0.9, eta_min=0, by_epoch=False, begin=0, end=80000)]
auto_scale_lr = dict(enable=False, base_batch_size=16)
default_hooks = dict(checkpoint=dict(max_keep_ckpts=3, save_best="mIoU"))

# With --data, in place of the paper's rate, batch and length.
fine_tuning = dict(lr=2e-4, batch_size=2, images_seen=40_000, min_epochs=32)

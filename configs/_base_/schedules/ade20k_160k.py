# 160,000 iterations on 8 GPUs with 2 images each.
_base_ = ["mmseg::_base_/schedules/schedule_160k.py", "mmseg::_base_/default_runtime.py"]

custom_imports = dict(imports=["mmwin"])

optimizer = dict(_delete_=True, type="AdamW", lr=6e-5, weight_decay=0.01)
optim_wrapper = dict(
    optimizer=optimizer,
    paramwise_cfg=dict(
        custom_keys=dict(
            norm=dict(decay_mult=0),
            relative_position_bias_table=dict(decay_mult=0),
            absolute_pos_embed=dict(decay_mult=0),
        )
    ),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-6, by_epoch=False, begin=0, end=1500),
    dict(type="PolyLR", power=1.0, eta_min=0, by_epoch=False, begin=0, end=160000),
]
auto_scale_lr = dict(enable=False, base_batch_size=16)
default_hooks = dict(checkpoint=dict(max_keep_ckpts=3, save_best="mIoU"))

# With --data, in place of the paper's rate, batch and length.
fine_tuning = dict(lr=2e-4, batch_size=2, images_seen=40_000, min_epochs=32)

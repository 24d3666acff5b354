# 12 epochs on 8 GPUs with 2 images each.
_base_ = ["mmdet::_base_/schedules/schedule_1x.py", "mmdet::_base_/default_runtime.py"]

custom_imports = dict(imports=["mmwin"])

optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=1e-4, weight_decay=0.05),
    paramwise_cfg=dict(
        custom_keys=dict(
            norm=dict(decay_mult=0),
            relative_position_bias_table=dict(decay_mult=0),
            absolute_pos_embed=dict(decay_mult=0),
        )
    ),
)
mixed_precision = True  # on a GPU, as the authors trained
train_cfg = dict(max_epochs=12)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.001, by_epoch=False, begin=0, end=500),
    dict(type="MultiStepLR", milestones=[8, 11], gamma=0.1, begin=0, end=12),
]
default_hooks = dict(checkpoint=dict(max_keep_ckpts=3, save_best="auto"))

# With --data, in place of the paper's rate, batch and length.
fine_tuning = dict(lr=2e-4, batch_size=2, images_seen=10_000, min_epochs=12)

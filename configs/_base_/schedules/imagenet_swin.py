# 300 epochs on 8 GPUs with 128 images each, the rate changing at every iteration.
_base_ = "./imagenet.py"

optim_wrapper = dict(
    optimizer=dict(lr=1e-3, weight_decay=0.05),
    paramwise_cfg=dict(
        flat_decay_mult=0,  # biases and norms
        custom_keys=dict(
            relative_position_bias_table=dict(decay_mult=0),
            absolute_pos_embed=dict(decay_mult=0),
        ),
    ),
    clip_grad=dict(max_norm=5),
)
train_cfg = dict(max_epochs=300)
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-3, begin=0, end=20, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", eta_min=1e-5, begin=20, end=300, convert_to_iter_based=True),
]
auto_scale_lr = dict(base_batch_size=1024)

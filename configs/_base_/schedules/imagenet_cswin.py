# 300 epochs on 8 GPUs with 256 images each, then 10 at the last rate. The rate changes once an
# epoch, and the cosine counts the warm-up's epochs as its own.
_base_ = "./imagenet.py"

optim_wrapper = dict(
    optimizer=dict(lr=2e-3, weight_decay=0.05),
    paramwise_cfg=dict(
        flat_decay_mult=0,  # biases and norms
        custom_keys=dict(absolute_pos_embed=dict(decay_mult=0)),
    ),
)
train_cfg = dict(max_epochs=310)
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-6 / 2e-3, begin=0, end=21),  # full rate after 20 epochs
    dict(type="CosineAnnealingLR", eta_min=1e-5, T_max=300, begin=0, end=301),
]
custom_hooks = [dict(type="EMAHook", momentum=1 - 0.99984, priority="ABOVE_NORMAL")]
auto_scale_lr = dict(base_batch_size=2048)

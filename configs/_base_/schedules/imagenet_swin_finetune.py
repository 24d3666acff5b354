# 30 epochs with batches of 1024, from ImageNet-22K or from a smaller image size.
_base_ = "./imagenet_swin.py"

optim_wrapper = dict(optimizer=dict(lr=4e-5, weight_decay=1e-8))
train_cfg = dict(max_epochs=30)
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-3, begin=0, end=5, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", eta_min=4e-7, begin=5, end=30, convert_to_iter_based=True),
]

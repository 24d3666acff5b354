# mmseg's Mask2Former: its head, augmentation and 160,000 iterations at a batch of 16.
_base_ = [
    "mmseg::mask2former/mask2former_r50_8xb2-160k_ade20k-512x512.py",
    "./mask2former_custom_keys.py",
]

custom_imports = dict(imports=["mmwin"])

model = dict(backbone=dict(_delete_=True))
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=_base_.backbone_custom_keys))
default_hooks = dict(checkpoint=dict(max_keep_ckpts=3))

# With --data, in place of the recipe's rate, batch and length.
fine_tuning = dict(lr=1e-4, batch_size=2, images_seen=40_000, min_epochs=32)

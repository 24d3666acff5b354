# mmdet's DINO with four feature levels: its heads, augmentation and 12 epochs at a batch of 16.
_base_ = "mmdet::dino/dino-4scale_r50_8xb2-12e_coco.py"

custom_imports = dict(imports=["mmwin"])

model = dict(backbone=dict(_delete_=True, out_indices=(1, 2, 3)))
default_hooks = dict(checkpoint=dict(max_keep_ckpts=3, save_best="auto"))

# With --data, in place of the recipe's rate, batch and length.
fine_tuning = dict(lr=1e-4, batch_size=2, images_seen=40_000, min_epochs=12)

# mmdet's Mask2Former for instances: its head, large-scale jitter and 50 epochs at a batch of 16.
_base_ = [
    "mmdet::mask2former/mask2former_r50_8xb2-lsj-50e_coco.py",
    "./mask2former_custom_keys.py",
]

custom_imports = dict(imports=["mmwin"])

model = dict(backbone=dict(_delete_=True))
train_pipeline = _base_.train_dataloader.dataset.pipeline
train_pipeline[1].type = "mmwin.LoadAnnotations"
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=_base_.backbone_custom_keys))
default_hooks = dict(checkpoint=dict(save_best="coco/segm_mAP"))

# With --data, in place of the recipe's rate, batch and length.
fine_tuning = dict(lr=1e-4, batch_size=2, images_seen=40_000, min_epochs=12)

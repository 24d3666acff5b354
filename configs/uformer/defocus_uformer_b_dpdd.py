_base_ = "../_base_/restoration.py"

# The left and right dual-pixel views in, one image out. The benchmark restores each whole.
model = dict(backbone=dict(in_channels=6), max_side=1680)

train_pipeline = [
    dict(type="mmwin.LoadImagePair"),
    dict(type="mmwin.PairedCrop", size=512),
    dict(type="mmwin.PairedFlipTurn"),
    dict(type="mmwin.PackImagePair"),
]
dpdd = dict(
    type="mmwin.DPDDDataset", data_root="data/dpdd", views="lr", pipeline=_base_.test_pipeline
)
train_dataloader = dict(
    batch_size=1, dataset=dict(dpdd, split="train", patch_size=512, pipeline=train_pipeline)
)
val_dataloader = dict(dataset=dict(dpdd, split="val"))
test_dataloader = dict(dataset=dict(dpdd, split="test"))
test_evaluator = [dict(type="mmwin.PSNR"), dict(type="mmwin.SSIM", window="uniform")]

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=160, val_interval=1)
param_scheduler = [
    dict(type="LinearLR", start_factor=1 / 3, begin=0, end=3),
    dict(type="CosineAnnealingLR", eta_min=1e-6, begin=3, end=160),
]
default_hooks = dict(checkpoint=dict(save_best="PSNR"))  # DPDD has a validation split.
auto_scale_lr = dict(enable=False, base_batch_size=4)

_base_ = "../_base_/restoration.py"

# A 128-pixel crop fills one window of the bottleneck, which therefore never shifts.
model = dict(backbone=dict(shift_bottleneck=False))

train_pipeline = [
    dict(type="mmwin.LoadImagePair"),
    dict(type="mmwin.PairedCrop", size=128),
    dict(type="mmwin.PairedFlipTurn"),
    dict(type="mmwin.PackImagePair"),
]
train_dataloader = dict(
    batch_size=16,
    dataset=dict(
        type="mmwin.SIDDDataset",
        data_root="data/sidd",
        cache_dir="decoded",
        pipeline=train_pipeline,
    ),
)
blocks = dict(type="mmwin.SIDDBlocks", data_root="data/sidd", pipeline=_base_.test_pipeline)
val_dataloader = dict(dataset=blocks)
test_dataloader = dict(dataset=blocks)
test_evaluator = [dict(type="mmwin.PSNR"), dict(type="mmwin.SSIM", window="volume")]

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=250, val_interval=1)
param_scheduler = [
    dict(type="LinearLR", start_factor=1 / 3, begin=0, end=3),
    dict(type="CosineAnnealingLR", eta_min=1e-6, begin=3, end=250),
]
custom_hooks = [dict(type="mmwin.MixUpHook", alpha=1.2, start=5 / 250)]
auto_scale_lr = dict(enable=False, base_batch_size=32)

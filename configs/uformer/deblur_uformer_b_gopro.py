_base_ = "../_base_/restoration.py"

model = dict(max_side=1280)  # The benchmark restores each frame whole.

train_pipeline = [
    dict(type="mmwin.LoadImagePair"),
    dict(type="mmwin.PairedCrop", size=256),
    dict(type="mmwin.PairedFlipTurn"),
    dict(type="mmwin.PackImagePair"),
]
val_pipeline = [
    dict(type="mmwin.LoadImagePair"),
    dict(type="mmwin.PairedCenterCrop", size=256),
    dict(type="mmwin.PackImagePair"),
]
gopro = dict(type="mmwin.GoProDataset", data_root="data/gopro")
train_dataloader = dict(batch_size=4, dataset=dict(gopro, split="train", pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(gopro, pipeline=val_pipeline))
test_dataloader = dict(dataset=dict(gopro, pipeline=_base_.test_pipeline))
# The published SSIM came from a scikit-image that took floats to span -1 to 1.
test_evaluator = [dict(type="mmwin.PSNR"), dict(type="mmwin.SSIM", window="uniform", data_range=2)]

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=3000, val_interval=1)
param_scheduler = [
    dict(type="LinearLR", start_factor=1 / 3, begin=0, end=3),
    dict(type="CosineAnnealingLR", eta_min=1e-6, begin=3, end=3000),
]
auto_scale_lr = dict(enable=False, base_batch_size=32)

_base_ = "../_base_/restoration.py"

train_pipeline = [
    dict(type="mmwin.LoadImagePair"),
    dict(type="mmwin.PairedCrop", size=256),
    dict(type="mmwin.PairedFlipTurn"),
    dict(type="mmwin.PackImagePair"),
]
spa = dict(type="mmwin.SPADataset", data_root="data/spa", pipeline=_base_.test_pipeline)
train_dataloader = dict(batch_size=4, dataset=dict(spa, split="train", pipeline=train_pipeline))
val_dataloader = dict(dataset=spa)
test_dataloader = dict(dataset=spa)
val_evaluator = [dict(type="mmwin.PSNR", space="y")]
test_evaluator = [dict(type="mmwin.PSNR", space="y"), dict(type="mmwin.SSIM", space="y")]

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=10, val_interval=1)
param_scheduler = [
    dict(type="LinearLR", start_factor=1 / 3, begin=0, end=3),
    dict(type="CosineAnnealingLR", eta_min=1e-6, begin=3, end=10),
]
auto_scale_lr = dict(enable=False, base_batch_size=16)

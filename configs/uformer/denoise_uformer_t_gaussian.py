# A starting point for those who have only clean images. It is not one of the paper's recipes.
_base_ = "../_base_/restoration.py"

model = dict(backbone=dict(arch="tiny", modulator=False, shift_bottleneck=False), padding=None)

train_pipeline = [
    dict(type="mmwin.LoadImagePair"),
    dict(type="mmwin.PairedCrop", size=128),
    dict(type="mmwin.PairedFlipTurn"),
    dict(type="mmwin.AddGaussianNoise", sigma=25),
    dict(type="mmwin.PackImagePair"),
]
test_pipeline = [
    dict(type="mmwin.LoadImagePair"),
    dict(type="mmwin.AddGaussianNoise", sigma=25, seed=0),
    dict(type="mmwin.PackImagePair"),
]
clean = dict(type="mmwin.CleanImageDataset", data_root="data/clean")
train_dataloader = dict(
    batch_size=4, dataset=dict(clean, data_prefix=dict(target="train"), pipeline=train_pipeline)
)
val_dataloader = dict(dataset=dict(clean, data_prefix=dict(target="val"), pipeline=test_pipeline))
test_dataloader = val_dataloader

optim_wrapper = dict(optimizer=dict(lr=1e-3), clip_grad=dict(max_norm=1))
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=100, val_interval=20)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, begin=0, end=3, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", eta_min=1e-6, begin=3, end=100, convert_to_iter_based=True),
]
default_hooks = dict(checkpoint=dict(interval=20))
auto_scale_lr = dict(enable=False, base_batch_size=4)

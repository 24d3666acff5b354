_base_ = "./imagenet_swin_224.py"

train_pipeline, test_pipeline = _base_.train_pipeline, _base_.test_pipeline
train_pipeline[1] = dict(
    type="RandomChoice",
    transforms=[[dict(train_pipeline[1], interpolation=mode)] for mode in ("bilinear", "bicubic")],
)
test_pipeline[1].scale = 248  # crop ratio 0.9
train_dataloader = dict(batch_size=256, dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))

_base_ = "./ade20k.py"

crop_size = (640, 640)
train_pipeline, test_pipeline = _base_.train_pipeline, _base_.test_pipeline
train_pipeline[2].scale = test_pipeline[1].scale = (2560, 640)
train_pipeline[3].crop_size = crop_size
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))

tta_pipeline = _base_.tta_pipeline
tta_pipeline[1].transforms[0] = [
    dict(test_pipeline[1], scale=(int(2560 * ratio), int(640 * ratio)))
    for ratio in _base_.img_ratios
]

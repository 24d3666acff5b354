_base_ = "./imagenet_cswin_224.py"

train_pipeline, test_pipeline = _base_.train_pipeline, _base_.test_pipeline
train_pipeline[1].transforms = [[dict(crop, scale=384)] for [crop] in train_pipeline[1].transforms]
test_pipeline[1].scale = test_pipeline[2].crop_size = 384  # crop ratio 1
train_dataloader = dict(batch_size=32, dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))

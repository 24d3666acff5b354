# Semantic FPN is tested on images stretched to a multiple of 32.
_base_ = "./ade20k.py"

align = dict(type="ResizeToMultiple", size_divisor=32)
test_pipeline, tta_pipeline = _base_.test_pipeline, _base_.tta_pipeline
test_pipeline.insert(2, align)
tta_pipeline[1].transforms.insert(1, [align])
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))

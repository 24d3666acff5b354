_base_ = "mmseg::_base_/datasets/ade20k.py"

train_dataloader = dict(batch_size=2)

# The papers scale the test size. mmseg's own pipeline scales each image's original size.
tta_pipeline = _base_.tta_pipeline
tta_pipeline[1].transforms[0] = [
    dict(type="Resize", scale=(int(2048 * ratio), int(512 * ratio)), keep_ratio=True)
    for ratio in _base_.img_ratios
]

_base_ = "mmdet::_base_/datasets/coco_instance.py"

resize = dict(
    type="RandomChoiceResize",
    scales=[(1333, side) for side in range(480, 801, 32)],
    keep_ratio=True,
)
crop_and_resize = [
    dict(resize, scales=[(1333, 400), (1333, 500), (1333, 600)]),
    dict(
        type="RandomCrop",
        crop_type="absolute_range",
        crop_size=(384, 600),
        allow_negative_crop=True,
    ),
    resize,
]
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="mmwin.LoadAnnotations", with_bbox=True, with_mask=True),
    dict(type="RandomFlip", prob=0.5),
    dict(type="RandomChoice", transforms=[[resize], crop_and_resize]),
    dict(type="PackDetInputs"),
]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))

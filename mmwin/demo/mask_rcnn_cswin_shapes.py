# A small Mask R-CNN that learns 96x96 images of shapes in minutes on a CPU.
_base_ = ["mmdet::_base_/models/mask-rcnn_r50_fpn.py", "mmdet::_base_/default_runtime.py"]
custom_imports = dict(imports=["mmwin"])

width = 32
extractor = dict(out_channels=width, featmap_strides=[4], roi_layer=dict(sampling_ratio=1))
model = dict(
    backbone=dict(
        _delete_=True,
        type="mmwin.CSWinTransformer",
        embed_dims=32,
        depths=(1, 1, 1, 1),
        num_heads=(2, 2, 4, 8),
        stripe_widths=(1, 2, 3, 3),
        drop_path_rate=0.0,
    ),
    neck=dict(in_channels=[32, 64, 128, 256], out_channels=width, num_outs=4),
    rpn_head=dict(
        in_channels=width,
        feat_channels=width,
        anchor_generator=dict(scales=[4], ratios=[1.0], strides=[4, 8, 16, 32]),
    ),
    roi_head=dict(
        bbox_roi_extractor=extractor,
        bbox_head=dict(in_channels=width, fc_out_channels=128, num_classes=3),
        mask_roi_extractor=extractor,
        mask_head=dict(num_convs=2, in_channels=width, conv_out_channels=width, num_classes=3),
    ),
    train_cfg=dict(
        rpn=dict(assigner=dict(pos_iou_thr=0.6), sampler=dict(num=64)),
        rpn_proposal=dict(nms_pre=50, max_per_img=30),
        rcnn=dict(sampler=dict(num=24, pos_fraction=0.4)),
    ),
    test_cfg=dict(rpn=dict(nms_pre=50, max_per_img=30), rcnn=dict(max_per_img=10)),
)

shapes = dict(
    type="CocoDataset",
    metainfo=dict(classes=("circle", "square", "triangle"), image_size=(96, 96)),
)
train_dataloader = dict(
    batch_size=4,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(
        shapes,
        ann_file="train.json",
        data_prefix=dict(img="train"),
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="LoadAnnotations", with_mask=True),
            dict(type="RandomFlip", prob=0.75, direction=["horizontal", "vertical", "diagonal"]),
            dict(type="PackDetInputs"),
        ],
    ),
)
test_dataloader = dict(
    batch_size=4,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        shapes,
        ann_file="test.json",
        data_prefix=dict(img="test"),
        test_mode=True,
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="Resize", scale=(96, 96), keep_ratio=True),
            dict(type="PackDetInputs"),
        ],
    ),
)
test_evaluator = dict(type="CocoMetric", metric=["bbox", "segm"])
test_cfg = dict(type="TestLoop")

optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="AdamW", lr=2e-3, weight_decay=0.05))
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=8)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", convert_to_iter_based=True),
]
default_hooks = dict(checkpoint=dict(max_keep_ckpts=1))
randomness = dict(seed=0)

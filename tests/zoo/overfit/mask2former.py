# A small Mask2Former on Swin overfits four small COCO images, from random weights.
_base_ = "../../../configs/swin/mask2former_swin_t_coco.py"

small_layer = dict(embed_dims=64, feedforward_channels=128)
small_attention, small_encoding = dict(embed_dims=64, num_heads=4), dict(num_feats=32)
model = dict(
    data_preprocessor=dict(batch_augments=None),
    backbone=dict(
        init_cfg=None, drop_path_rate=0, embed_dims=32, depths=(1, 1, 2, 1), num_heads=(1, 2, 4, 8)
    ),
    panoptic_head=dict(
        in_channels=[32, 64, 128, 256],
        feat_channels=64,
        out_channels=64,
        num_queries=20,
        positional_encoding=small_encoding,
        pixel_decoder=dict(
            positional_encoding=small_encoding,
            encoder=dict(
                num_layers=1, layer_cfg=dict(self_attn_cfg=small_attention, ffn_cfg=small_layer)
            ),
        ),
        transformer_decoder=dict(
            num_layers=3,
            layer_cfg=dict(
                self_attn_cfg=small_attention, cross_attn_cfg=small_attention, ffn_cfg=small_layer
            ),
        ),
    ),
    train_cfg=dict(num_points=1024),
    test_cfg=dict(max_per_image=20),
)
images = dict(
    ann_file="annotations/instances_train2017.json",
    data_prefix=dict(img="train2017/"),
    indices=[0, 1, 12, 19],  # of the sample's 24, those with the fewest objects
    filter_cfg=None,
)
load, annotate = dict(type="LoadImageFromFile"), dict(type="LoadAnnotations", with_mask=True)
resize = dict(type="Resize", scale=(160, 128), keep_ratio=False)
keys = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "instances")
pack = dict(type="PackDetInputs", meta_keys=keys)
loader = dict(num_workers=0, persistent_workers=False)
train_dataloader = dict(
    loader,
    batch_size=4,
    batch_sampler=None,
    dataset=dict(images, pipeline=[load, annotate, resize, pack]),
)
val_dataloader = dict(loader, dataset=dict(images, pipeline=[load, resize, pack]))
val_evaluator = dict(ann_file=None)  # Evaluate only these four.

optim_wrapper = dict(optimizer=dict(lr=2e-3), accumulative_counts=1)
train_cfg = dict(max_iters=120, val_interval=60, dynamic_intervals=None)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, by_epoch=False, end=10),
    dict(type="CosineAnnealingLR", by_epoch=False, begin=80, end=120),
]
default_hooks = dict(logger=dict(interval=10), checkpoint=dict(interval=120, save_optimizer=False))
randomness = dict(seed=0)

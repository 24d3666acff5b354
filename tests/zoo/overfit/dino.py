# A small DINO on CSWin overfits four small COCO images, from random weights.
_base_ = "../../../configs/cswin/dino_cswin_t_coco.py"

small_layer = dict(ffn_cfg=dict(feedforward_channels=256))
model = dict(
    backbone=dict(init_cfg=None, drop_path_rate=0, embed_dims=32, depths=(1, 1, 2, 1)),
    neck=dict(in_channels=[64, 128, 256]),
    encoder=dict(num_layers=1, layer_cfg=small_layer),
    decoder=dict(num_layers=2, layer_cfg=small_layer),
    num_queries=20,
    dn_cfg=dict(group_cfg=dict(num_dn_queries=10)),
    test_cfg=dict(max_per_img=20),
)
images = dict(
    ann_file="annotations/instances_train2017.json",
    data_prefix=dict(img="train2017/"),
    indices=[0, 1, 12, 19],  # of the sample's 24, those with the fewest objects
    filter_cfg=None,
)
load, annotate = dict(type="LoadImageFromFile"), dict(type="LoadAnnotations")
resize = dict(type="Resize", scale=(128, 96), keep_ratio=False)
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

optim_wrapper = dict(optimizer=dict(lr=5e-4), accumulative_counts=1)
train_cfg = dict(max_epochs=80, val_interval=80)
param_scheduler = [dict(type="LinearLR", start_factor=0.1, by_epoch=False, end=10)]
default_hooks = dict(checkpoint=dict(interval=80, save_optimizer=False))
randomness = dict(seed=0)

# CSWin-T Mask R-CNN overfits four small COCO images, from random weights.
_base_ = "../../../configs/cswin/mask_rcnn_cswin_t_coco.py"

model = dict(
    backbone=dict(init_cfg=None, drop_path_rate=0),
    train_cfg=dict(rpn_proposal=dict(max_per_img=200), rcnn=dict(sampler=dict(num=48))),
    test_cfg=dict(rpn=dict(max_per_img=200), rcnn=dict(max_per_img=20)),
)
images = dict(
    ann_file="annotations/instances_train2017.json",
    data_prefix=dict(img="train2017/"),
    indices=[0, 1, 12, 19],  # of the sample's 24, those with the fewest objects
    filter_cfg=None,
)
load = dict(type="LoadImageFromFile")
annotate = dict(type="LoadAnnotations", with_mask=True)
resize = dict(type="Resize", scale=(192, 128), keep_ratio=True)
keys = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "instances")
pack = dict(type="PackDetInputs", meta_keys=keys)
loader = dict(batch_size=1, num_workers=0, persistent_workers=False)
train_dataloader = dict(loader, dataset=dict(images, pipeline=[load, annotate, resize, pack]))
val_dataloader = dict(loader, dataset=dict(images, pipeline=[load, resize, pack]))
val_evaluator = dict(ann_file=None, metric="bbox")  # Evaluate only these four.

optim_wrapper = dict(optimizer=dict(lr=3e-4), clip_grad=dict(max_norm=5), accumulative_counts=1)
train_cfg = dict(max_epochs=20, val_interval=20)
param_scheduler = [dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=20)]
default_hooks = dict(checkpoint=dict(interval=20, save_optimizer=False))
randomness = dict(seed=0)

# What all of Uformer's recipes share. Each adds its data, its length and its schedule.
custom_imports = dict(imports=["mmwin"])
default_scope = "mmwin"

model = dict(
    type="mmwin.Restorer",
    backbone=dict(type="mmwin.Uformer", arch="base", modulator=True, shift_bottleneck=True),
    loss=dict(type="mmwin.CharbonnierLoss", eps=1e-3),
    padding="square",
)
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="AdamW", lr=2e-4, weight_decay=0.02))
mixed_precision = True  # on a GPU, as the authors trained
randomness = dict(seed=1234)

test_pipeline = [dict(type="mmwin.LoadImagePair"), dict(type="mmwin.PackImagePair")]
train_dataloader = dict(
    num_workers=4, persistent_workers=True, sampler=dict(type="DefaultSampler", shuffle=True)
)
val_dataloader = dict(
    batch_size=1, num_workers=2, sampler=dict(type="DefaultSampler", shuffle=False)
)
test_dataloader = dict(val_dataloader)
val_evaluator = [dict(type="mmwin.PSNR")]
test_evaluator = [dict(type="mmwin.PSNR"), dict(type="mmwin.SSIM")]
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")

default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50),
    # No save_best: most benchmarks have no validation split, so their test images stand in.
    checkpoint=dict(type="CheckpointHook", interval=1, max_keep_ckpts=3, rule="greater"),
    visualization=dict(type="mmwin.PicturesHook"),
)
env_cfg = dict(
    mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0), dist_cfg=dict(backend="nccl")
)
visualizer = dict(type="Visualizer", name="visualizer", vis_backends=[dict(type="LocalVisBackend")])
log_processor = dict(type="LogProcessor", window_size=50, by_epoch=True)
log_level = "INFO"
load_from = None
resume = False

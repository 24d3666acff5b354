_base_ = "./coco_1x.py"

train_cfg = dict(max_epochs=36)
param_scheduler = _base_.param_scheduler
param_scheduler[1].update(milestones=[27, 33], end=36)
fine_tuning = dict(images_seen=30_000, min_epochs=36)

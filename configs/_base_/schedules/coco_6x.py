_base_ = "./coco_1x.py"

train_cfg = dict(max_epochs=72)
param_scheduler = _base_.param_scheduler
param_scheduler[1].update(milestones=[63, 69], end=72)
fine_tuning = dict(images_seen=60_000, min_epochs=72)

_base_ = "./coco_masks_multiscale.py"

load_boxes = dict(type="LoadAnnotations", with_bbox=True)
train_pipeline, test_pipeline = (
    [load_boxes if step["type"].endswith("LoadAnnotations") else step for step in pipeline]
    for pipeline in (_base_.train_pipeline, _base_.test_pipeline)
)
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
val_evaluator = test_evaluator = dict(metric="bbox")

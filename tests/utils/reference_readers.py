"""Check that a config loads labels that match the pixels and, as predictions, score perfectly."""

import numpy as np
import torch
from mmengine.registry import DATASETS, METRICS

from mmwin.config.utils import get_dataset_config
from tests.utils.dataset_writers import CLASSES, NAMES


def load_dataset(cfg, split):
    """Return the split's dataset, with only the loading transforms in its pipeline."""
    dataset = get_dataset_config(cfg[f"{split}_dataloader"])
    transforms = [transform for transform in dataset.pipeline if "Load" in transform["type"]]
    return DATASETS.build({**dataset, "pipeline": transforms, "serialize_data": False})


def load_image_bytes(cfg, split):
    """Return the set of the split's decoded images, as bytes."""
    return {sample["img"].tobytes() for sample in load_dataset(cfg, split)}


def load_dataset_meta(cfg):
    """Return the `dataset_meta` that MMEngine copies into a checkpoint."""
    return load_dataset(cfg, "train").metainfo


def evaluate_ground_truth(cfg, split="val", metric=None):
    """Evaluate the loaded ground expected as predictions, with MMDetection's metric or `metric`."""
    dataset = load_dataset(cfg, split)
    settings = {key: cfg[f"{split}_evaluator"][key] for key in ("ann_file", "metric")}
    metric = METRICS.build(metric or dict(type="CocoMetric", classwise=True, **settings))
    metric.dataset_meta = dataset.metainfo
    for sample in dataset:
        is_evaluated = ~sample["gt_ignore_flags"]
        predictions = dict(
            bboxes=sample["gt_bboxes"].tensor[is_evaluated],
            labels=torch.tensor(sample["gt_bboxes_labels"][is_evaluated]),
            scores=torch.ones(is_evaluated.sum()),
        )
        if "gt_masks" in sample:
            predictions["masks"] = torch.tensor(sample["gt_masks"].masks[is_evaluated]).bool()
        metric.process({}, [sample | dict(pred_instances=predictions)])
    return {key.removeprefix("coco/"): ap for key, ap in metric.evaluate(len(dataset)).items()}


def assert_objects_correct(cfg, names=NAMES, splits=("train", "val"), objects=12):
    """Assert that each object covers pixels of its class's color, and that the mAP is 1."""
    for split in splits:
        dataset, object_count = load_dataset(cfg, split), 0
        for sample in dataset:
            assert not sample["gt_ignore_flags"].any()
            for index, (x1, y1, x2, y2) in enumerate(sample["gt_bboxes"].tensor.int().tolist()):
                channel = sample["img"][y1:y2, x1:x2, ::-1].mean((0, 1)).argmax()
                name = dataset.metainfo["classes"][sample["gt_bboxes_labels"][index]]
                assert name == names[channel]
                if "gt_masks" in sample:
                    mask = sample["gt_masks"].masks[index]
                    assert mask[y1:y2, x1:x2].all() and mask.sum() == (x2 - x1) * (y2 - y1)
                object_count += 1
        assert objects is None or object_count == objects
    metrics = evaluate_ground_truth(cfg, splits[-1])
    assert metrics["bbox_mAP"] == 1
    assert metrics.get("segm_mAP") == (1 if "mask_head" in cfg.model.roi_head else None)
    assert [metrics[f"{name}_precision"] for name in names] == [1, 1, 1]
    assert cfg.model.roi_head.bbox_head.num_classes == len(dataset.metainfo["classes"])


def assert_masks_correct(cfg, names=CLASSES, splits=("train", "val"), count=6):
    """`names` has the class of black, red, green and blue pixels; None if they are ignored."""
    for split in splits:
        dataset = load_dataset(cfg, split)
        classes = list(dataset.metainfo["classes"])
        assert cfg.model.decode_head.num_classes == len(classes)
        assert cfg.model.auxiliary_head.num_classes == len(classes)
        assert count is None or len(dataset) == count
        metric = METRICS.build(cfg.test_evaluator)
        metric.dataset_meta = dataset.metainfo
        indices = np.array([255 if name is None else classes.index(name) for name in names])
        for sample in dataset:
            expected = indices[(sample["img"][..., 2::-1] > 110) @ np.array([1, 2, 3])]
            np.testing.assert_array_equal(sample["gt_seg_map"], expected)
            predicted, loaded = (
                dict(data=torch.tensor(m)) for m in (expected, sample["gt_seg_map"])
            )
            metric.process({}, [dict(pred_sem_seg=predicted, gt_sem_seg=loaded)])
        assert metric.evaluate(len(dataset))["mIoU"] == 100


def assert_classes_correct(cfg, names=NAMES, splits=("train", "val")):
    """Assert that classifying each image by its color gives an accuracy of 100."""
    for split in splits:
        dataset_cfg = cfg[f"{split}_dataloader"].dataset
        dataset = DATASETS.build(
            dict(dataset_cfg, pipeline=dataset_cfg.pipeline[:1], serialize_data=False)
        )
        classes = dataset.metainfo["classes"]
        assert cfg.model.head.num_classes == cfg.data_preprocessor.num_classes == len(classes)
        metric = METRICS.build(cfg.test_evaluator)
        for sample in dataset:
            name = names[sample["img"][0, 0, ::-1].argmax()]
            class_scores = torch.eye(len(classes))[classes.index(name)]
            metric.process(
                {}, [dict(pred_score=class_scores, gt_label=torch.tensor([sample["gt_label"]]))]
            )
        assert metric.evaluate(len(dataset)) == {"accuracy/top1": 100}

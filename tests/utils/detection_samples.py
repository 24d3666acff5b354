"""Random objects and noisy detections of them, as COCO annotations and as data samples."""

import json

import numpy as np
import torch

IMAGE_SIDE = 256
CATEGORIES = {7: "<b>cat</b>", 3: "two\nlines", 9: "$5_$10", 4: "absent"}  # ids out of order
CLASSES = list(CATEGORIES.values())


def create_triangle(x, y, w, h):
    return [[x, y, x + w, y, x + w / 2, y + h]]


def create_random_dataset(
    directory, seed=0, image_count=4, object_count=12, detections_per_object=2
):
    """Write the annotation file. Return its path and a data sample for each image."""
    from pycocotools import mask

    rng = np.random.default_rng(seed)
    annotations, samples = [], []
    for image_id in range(1, image_count + 1):
        count = object_count if image_id > 1 else 0
        boxes = rng.uniform([0, 0, 8, 8], [100, 100, 140, 140], (count, 4))
        labels = rng.choice(3, count, p=(0.7, 0.2, 0.1))
        for box, label in zip(boxes.tolist(), labels, strict=True):
            ids = dict(id=len(annotations) + 1, image_id=image_id, iscrowd=int(rng.random() < 0.1))
            shape = dict(bbox=box, area=box[2] * box[3], segmentation=create_triangle(*box))
            annotations.append(dict(category_id=list(CATEGORIES)[label], **ids, **shape))
        boxes = np.vstack([boxes.repeat(detections_per_object, 0), [[5, 5, 30, 30]]])
        boxes += rng.uniform(0, 8, boxes.shape)
        labels = np.append(labels.repeat(detections_per_object), 0)
        labels = np.where(rng.random(len(labels)) < 0.2, rng.choice(3, len(labels)), labels)
        masks = [
            mask.decode(mask.frPyObjects(create_triangle(*box), IMAGE_SIDE, IMAGE_SIDE))
            for box in boxes.tolist()
        ]
        instances = dict(
            bboxes=torch.tensor(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])).float(),
            labels=torch.tensor(labels),
            scores=torch.tensor(rng.random(len(labels)).round(2)).float(),  # with ties
            masks=torch.tensor(np.stack(masks)[..., 0]).bool(),
        )
        samples.append(
            dict(img_id=image_id, ori_shape=(IMAGE_SIDE, IMAGE_SIDE), pred_instances=instances)
        )
    coco = dict(
        info={},
        images=[
            dict(id=sample["img_id"], height=IMAGE_SIDE, width=IMAGE_SIDE) for sample in samples
        ],
        categories=[dict(id=id, name=name) for id, name in CATEGORIES.items()],
        annotations=annotations,
    )
    (directory / "annotations.json").write_text(json.dumps(coco))
    return str(directory / "annotations.json"), samples


def evaluate_samples(samples, type="mmwin.CocoMetric", **arguments):
    """Return a metric that has processed `samples`, and its results."""
    from mmengine.registry import METRICS

    metric = METRICS.build(dict(type=type, **arguments))
    metric.dataset_meta = dict(classes=CLASSES)
    metric.process({}, samples)
    return metric, metric.evaluate(len(samples))


def run_pycocotools(annotation_path, samples, iou_type="bbox", max_detections=100):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    results = []
    for sample in samples:
        instances = {
            key: value.tolist() for key, value in sample["pred_instances"].items() if key != "masks"
        }
        for (x, y, right, bottom), label, score in zip(*instances.values(), strict=True):
            ids = dict(image_id=sample["img_id"], category_id=list(CATEGORIES)[label])
            results.append(dict(bbox=[x, y, right - x, bottom - y], score=score, **ids))
    ground_truth = COCO(annotation_path)
    evaluator = COCOeval(ground_truth, ground_truth.loadRes(results), iou_type)
    evaluator.params.maxDets = [1, 10, max_detections]
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator

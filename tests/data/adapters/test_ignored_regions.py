"""Ignored regions are neither positives nor negatives in training."""

import json
from pathlib import Path

import pytest
import torch
from mmengine.registry import MODELS, TASK_UTILS
from mmengine.structures import InstanceData

from mmwin.config import load_config
from mmwin.config.utils import find_by_type, get_dataset_config
from tests.utils.dataset_writers import write_coco_images, write_json
from tests.utils.reference_readers import load_dataset

REGION, OBJECT, BACKGROUND = [0, 0, 100, 100], [10, 10, 30, 30], [200, 200, 240, 240]


def write_dataset(data_root, **fields):
    """Write a COCO dataset in which the first annotation has `fields`."""
    for split in ("train", "val"):
        contents = write_coco_images(data_root / split)
        contents["categories"].append(dict(id=9, name="unlabelled area"))
        contents["annotations"][0].update(fields)
        write_json(data_root / split / "annotations.json", contents)
    return data_root


def create_instances(*boxes):
    bboxes = torch.tensor(boxes).float().view(-1, 4)
    return InstanceData(bboxes=bboxes, labels=torch.zeros(len(boxes), dtype=torch.long))


def assign_boxes(settings, priors, objects):
    levels = [[len(priors)]] if "ATSS" in settings["type"] else []
    candidates = InstanceData(priors=torch.tensor(priors).float())
    assigner = TASK_UTILS.build(settings)
    result = assigner.assign(
        candidates, *levels, create_instances(*objects), create_instances(REGION)
    )
    return result.gt_inds.tolist()


@pytest.mark.parametrize(
    ("name", "assigner_count"),
    [("cascade_mask_rcnn_swin_t_3x_coco", 4), ("atss_swin_t_3x_coco", 1)],
)
def test_assigners_ignore_regions_and_keep_objects_inside(
    configure, data_root, name, assigner_count
):
    cfg = configure(name, write_dataset(data_root, iscrowd=1))
    assigners = find_by_type(cfg.model, "MaxIoUAssigner", "ATSSAssigner")
    assert len(assigners) == assigner_count
    priors = [REGION, [60, 60, 70, 70], OBJECT, BACKGROUND]
    for settings in assigners:
        assert assign_boxes(settings, priors, [OBJECT]) == [-1, -1, 1, 0]
        assert assign_boxes(settings, priors, []) == [-1, -1, -1, 0]
    for settings in find_by_type(load_config(name).model, "MaxIoUAssigner", "ATSSAssigner"):
        assert assign_boxes(settings, priors, [OBJECT]) == [0, 0, 1, 0]


def test_assigner_drops_a_positive_that_matches_a_region_better(configure, data_root):
    cfg = configure("faster_rcnn_swin_t_coco", write_dataset(data_root, ignore=1))
    overlapping = [0, 0, 100, 80]
    settings = cfg.model.train_cfg.rcnn.assigner
    assert assign_boxes(settings, [REGION, overlapping], [overlapping]) == [-1, 1]


@pytest.mark.parametrize("is_accelerated", [False, True])
def test_rpn_loss_has_no_gradient_in_an_ignored_region(configure, data_root, is_accelerated):
    from mmwin.models import accelerate

    cfg = configure("faster_rcnn_swin_t_coco", write_dataset(data_root, iscrowd=1))
    from mmdet.structures import DetDataSample

    anchors = dict(type="AnchorGenerator", scales=[1], ratios=[1.0], strides=[8])
    settings = dict(in_channels=2, feat_channels=16, anchor_generator=anchors)
    head = MODELS.build(dict(type="RPNHead", train_cfg=cfg.model.train_cfg.rpn, **settings))
    sample = DetDataSample(metainfo=dict(img_shape=(64, 128), pad_shape=(64, 128)))
    sample.gt_instances = create_instances()
    sample.ignored_instances = create_instances([-8, -8, 64, 64])
    features = torch.randn(1, 2, 8, 16, requires_grad=True)
    losses = (accelerate(head) if is_accelerated else head).loss([features], [sample])
    sum(losses["loss_rpn_cls"]).backward()
    assert not features.grad[..., :7].any() and features.grad[..., 10:].all()


def test_configure_reports_an_unsupported_assigner(configure, data_root, capsys):
    configure("sparse_rcnn_swin_t_3x_coco", write_dataset(data_root, iscrowd=1))
    assert "trained as background by HungarianAssigner" in " ".join(capsys.readouterr().out.split())


def test_configure_keeps_a_region_without_a_mask_or_a_trained_class(configure, data_root):
    write_dataset(data_root, iscrowd=1, category_id=9, segmentation=[])
    dataset = load_dataset(configure("mask_rcnn_swin_t_coco", data_root), "train")
    assert dataset[0]["gt_ignore_flags"].tolist() == [True, False]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (dict(ignore=1), (1, 1)),
        (dict(attributes=dict(difficult="true")), (1, 1)),
        (dict(iscrowd=1), (1, None)),
        (dict(attributes=dict(difficult=False)), (0, None)),
    ],
)
def test_configure_distinguishes_difficult_objects_from_crowds(
    configure, data_root, fields, expected
):
    cfg = configure("faster_rcnn_swin_t_coco", write_dataset(data_root, **fields))
    path = Path(get_dataset_config(cfg.val_dataloader).ann_file)
    annotation = json.loads(path.read_text())["annotations"][0]
    assert (annotation["iscrowd"], annotation.get("difficult")) == expected

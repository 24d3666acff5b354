"""Evaluate small detectors with a real runner, and compare their predictions."""

import json
from copy import deepcopy

import torch
from mmengine import Config, load
from PIL import Image

from mmwin.engine import launch
from mmwin.engine.tta import enable_tta
from tests.utils.detectors import create_detector, create_image

RCNN_CONFIGS = (
    "faster_rcnn_swin_t_coco",
    "mask_rcnn_swin_t_coco",
    "cascade_mask_rcnn_swin_t_3x_coco",
    "htc_swin_b_22k_6x_coco",
)
IMAGE_SIZES = ((60, 90), (75, 50), (64, 64))


def create_test_config(name, directory, **overrides):
    """Return the config that tests a small `name` on three images, in batches of two."""
    limits = {"model.test_cfg.rcnn.max_per_img": 4, "model.test_cfg.rpn.max_per_img": 8}
    checkpoint, cfg = create_detector(name, directory, **limits | overrides)
    saved = torch.load(checkpoint)
    for key, weight in saved["state_dict"].items():
        if key.endswith("conv_logits.weight"):  # Opposite weights give logits of both signs.
            weight -= weight.mean(1, keepdim=True)
        elif "conv_logits" in key or "upsample.bias" in key:
            weight.zero_()
        elif "_reg." in key:  # Large offsets would move the boxes out of the image.
            weight *= 0.1
    torch.save(saved, checkpoint)
    images, annotations = [], []
    for i, (height, width) in enumerate(IMAGE_SIZES, 1):
        Image.fromarray(create_image(height, width)).save(directory / f"{i}.png")
        images.append(dict(id=i, file_name=f"{i}.png", height=height, width=width))
        shape = dict(bbox=[5, 5, 30, 30], area=900, segmentation=[[5, 5, 35, 5, 35, 35, 5, 35]])
        annotations.append(dict(shape, id=i, image_id=i, category_id=1, iscrowd=0))
    categories = [dict(id=i, name=name) for i, name in enumerate("abc", 1)]
    ann_file = directory / "annotations.json"
    ann_file.write_text(
        json.dumps(dict(images=images, annotations=annotations, categories=categories))
    )
    dataset = dict(
        type="CocoDataset",
        ann_file=str(ann_file),
        data_prefix=dict(img=str(directory)),
        metainfo=dict(classes=tuple("abc")),
        test_mode=True,
        pipeline=cfg.test_dataloader.dataset.pipeline,
    )
    dataset["pipeline"][1]["scale"] = (96, 64)
    for transform in dataset["pipeline"]:
        transform.pop("with_seg", None)
    sampler = dict(type="DefaultSampler", shuffle=False)
    return Config(
        dict(
            default_scope="mmdet",
            model=cfg.model,
            load_from=str(checkpoint),
            work_dir=str(directory / "run"),
            test_cfg=dict(type="TestLoop"),
            test_dataloader=dict(batch_size=2, sampler=sampler, dataset=dataset),
            test_evaluator=[
                dict(cfg.test_evaluator, ann_file=str(ann_file)),
                dict(type="mmwin.DumpDetResults", out_file_path=str(directory / "out.pkl")),
            ],
        )
    )


def run_test(cfg, tta=False, **overrides):
    """Return the metrics, and each image's `pred_instances` as a dict."""
    cfg = deepcopy(cfg)
    cfg.update(overrides)
    if tta:
        enable_tta(cfg)
    metrics = launch.evaluate(cfg, as_given=True)
    samples = load(cfg.test_evaluator[1].out_file_path)
    scores = {name: value for name, value in metrics.items() if "mAP" in name}
    return scores, [sample["pred_instances"] for sample in samples]


def assert_instances_match(actual, expected):
    assert len(actual) == len(expected)
    masks = [mask for instances in expected for mask in instances.get("masks", ())]
    assert not masks or any(len(mask["counts"]) > 20 for mask in masks), "the masks are trivial"
    for actual_instances, expected_instances in zip(actual, expected, strict=True):
        assert actual_instances.keys() == expected_instances.keys()
        for key in ("bboxes", "scores", "labels"):
            torch.testing.assert_close(actual_instances[key], expected_instances[key])
        assert actual_instances.get("masks") == expected_instances.get("masks")

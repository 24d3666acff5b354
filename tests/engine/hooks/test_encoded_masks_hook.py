"""`EncodedMasksHook` changes no prediction, and leaves bitmaps to whatever may read them."""

import threading

import pytest
import torch
from mmengine.evaluator import BaseMetric
from mmengine.hooks import Hook
from mmengine.registry import HOOKS, METRICS
from mmengine.runner import Runner

from mmwin.engine import launch
from tests.utils.detection_runs import (
    IMAGE_SIZES,
    RCNN_CONFIGS,
    assert_instances_match,
    create_test_config,
    run_test,
)

upstream = pytest.importorskip("mmdet.models")
coco = pytest.importorskip("mmwin.evaluation.metrics.coco")
rcnn_inference = pytest.importorskip("mmwin.models.detectors.rcnn_inference")

FASTER_RCNN, MASK_RCNN, *CASCADES = RCNN_CONFIGS
recorded_masks = []


def record_masks(sample):
    recorded_masks.append((sample["pred_instances"]["masks"], sample["gt_instances"]["masks"]))


@HOOKS.register_module(force=True)
class MaskReadingHook(Hook):
    def after_test_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        for sample in outputs:
            record_masks(sample.to_dict())


@METRICS.register_module(force=True)
class MaskReadingMetric(BaseMetric):
    def process(self, data_batch, data_samples):
        for sample in data_samples:
            record_masks(sample)

    def compute_metrics(self, results):
        return {}


@pytest.fixture(scope="module")
def cfg(tmp_path_factory):
    return create_test_config(MASK_RCNN, tmp_path_factory.mktemp("detector"))


def run_upstream_test(cfg):
    """Return what `run_test` does, from MMEngine's runner and mmdet's metrics."""
    cfg = cfg.copy()
    cfg.test_evaluator = [
        dict(cfg.test_evaluator[0], type="CocoMetric"),
        dict(type="DumpDetResults", out_file_path=f"{cfg.work_dir}/upstream.pkl"),
    ]
    runner, samples = Runner.from_cfg(cfg), []
    runner.test_evaluator.metrics[1].compute_metrics = lambda results: samples.extend(results) or {}
    metrics = {name: value for name, value in runner.test().items() if "mAP" in name}
    return metrics, [sample["pred_instances"] for sample in samples]


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        (MASK_RCNN, {}),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                *((name, {}) for name in CASCADES),
                (MASK_RCNN, {"model.roi_head.mask_head.class_agnostic": True}),
            ]
        ),
    ],
)
def test_encoded_masks_hook_matches_mmdet_without_bitmaps(name, overrides, tmp_path, monkeypatch):
    cfg = create_test_config(name, tmp_path, **overrides)
    expected_metrics, expected = run_upstream_test(cfg)
    assert all(len(instances["masks"]) for instances in expected)
    monkeypatch.delattr("mmdet.models.roi_heads.mask_heads.fcn_mask_head._do_paste_mask")
    monkeypatch.delattr("mmdet.datasets.transforms.LoadAnnotations._load_masks")
    channel_counts, gather = [], rcnn_inference._gather_class
    monkeypatch.setattr(
        rcnn_inference,
        "_gather_class",
        lambda logits, labels: channel_counts.append(logits.shape[1]) or gather(logits, labels),
    )
    metrics, actual = run_test(cfg)
    assert set(channel_counts) == {1}
    assert metrics == expected_metrics
    assert_instances_match(actual, expected)


@pytest.mark.parametrize("reader", ["hook", "metric"])
def test_encoded_masks_hook_keeps_bitmaps_for_readers(cfg, reader):
    recorded_masks.clear()
    if reader == "hook":
        run_test(cfg, custom_hooks=[dict(type="MaskReadingHook")])
    else:
        run_test(cfg, test_evaluator=[*cfg.test_evaluator, dict(type="MaskReadingMetric")])
    for (masks, true_masks), size in zip(recorded_masks, IMAGE_SIZES, strict=True):
        assert masks.dtype == torch.bool and masks.shape == (4, *size)
        assert true_masks.masks.sum() == 900


@pytest.mark.slow
def test_encoded_masks_hook_leaves_model_unpatched_and_logits_to_forward_hooks(cfg):
    runner, channel_counts = launch._build_runner(cfg.copy()), []
    runner.model.roi_head.mask_head.register_forward_hook(
        lambda module, inputs, logits: channel_counts.append(logits.shape[1])
    )
    runner.test()
    assert channel_counts == [3, 3]
    with torch.no_grad():
        sample, _ = runner.model.test_step(next(iter(runner.test_dataloader)))
    assert sample.pred_instances.masks.shape == (4, *IMAGE_SIZES[0])


def test_encoded_masks_hook_raises_errors_of_scoring_thread(cfg, monkeypatch):
    def fail(*args):
        raise ValueError(threading.current_thread().name)

    monkeypatch.setattr(coco.CocoMetric, "process", fail)
    with pytest.raises(ValueError, match="mmwin-evaluator"):
        run_test(cfg)

"""`predict_labels` omits the full-size logits, and returns the same labels as mmseg."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine.evaluator import DumpResults, Evaluator
from mmengine.hooks import Hook, LoggerHook
from mmengine.runner import loops

from mmwin.engine.hooks.labels_only_hook import LabelsOnlyHook
from mmwin.images import read_image
from mmwin.predict import Predictor

evaluation = pytest.importorskip("mmseg.evaluation")
segmentation = pytest.importorskip("mmwin.predict.backends.pytorch.segmentation")


class OutputReadingHook(Hook):
    def after_test_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        pass


def predict_with_and_without_hook(predictor, image_path, hook=None, metric=None, flip=False):
    """Return the image's data sample with `LabelsOnlyHook` active, and after its removal."""
    batch = predictor.inferencer.backend.prepare(read_image(image_path)).inputs
    batch["data_samples"][0].set_metainfo(dict(flip=flip, flip_direction="horizontal"))
    loop = loops.TestLoop.__new__(loops.TestLoop)
    loop.evaluator = Evaluator([metric or evaluation.IoUMetric()])
    model, labels_only_hook = predictor.model, LabelsOnlyHook()
    runner = SimpleNamespace(model=model, hooks=[hook or LoggerHook()], test_loop=loop)
    with torch.no_grad():
        labels_only_hook.before_test(runner)
        [actual] = model.test_step(copy.deepcopy(batch))
        labels_only_hook.after_test(runner)
        return actual, *model.test_step(batch)


@pytest.mark.parametrize("use_cpu_ops", [True, False])
@pytest.mark.parametrize("padding", [None, dict(size_divisor=48)])
def test_predict_labels_matches_mmseg(
    create_checkpoint, image_path, padding, use_cpu_ops, monkeypatch
):
    monkeypatch.setattr(segmentation, "can_use_cpu_ops", lambda _: use_cpu_ops)
    monkeypatch.setattr(segmentation, "MAX_LOGITS_PER_CHUNK", 1)
    predictor = Predictor(create_checkpoint("segmentor")[0])
    predictor.model.data_preprocessor.test_cfg = padding
    actual, expected = predict_with_and_without_hook(predictor, image_path)
    assert "seg_logits" in expected and "seg_logits" not in actual
    assert len(expected.pred_sem_seg.data.unique()) > 1
    assert actual.pred_sem_seg.data.dtype == expected.pred_sem_seg.data.dtype
    np.testing.assert_array_equal(actual.pred_sem_seg.data, expected.pred_sem_seg.data)


@pytest.mark.parametrize(
    "options",
    [dict(hook=OutputReadingHook()), dict(metric=DumpResults("out.pkl")), dict(flip=True)],
)
def test_predict_labels_keeps_logits_when_they_may_be_needed(
    create_checkpoint, image_path, options
):
    actual, expected = predict_with_and_without_hook(
        Predictor(create_checkpoint("segmentor")[0]), image_path, **options
    )
    assert torch.equal(actual.seg_logits.data, expected.seg_logits.data)

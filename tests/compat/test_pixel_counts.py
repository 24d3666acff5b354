"""mmseg's IoUMetric counts pixels exactly once mmwin is imported."""

import numpy as np
import pytest
import torch

import mmwin  # noqa: F401

IoUMetric = pytest.importorskip("mmseg.evaluation").IoUMetric


def test_iou_metric_counts_past_the_float32_limit():
    pixel_count = 2**24 + 5
    label = torch.zeros(pixel_count, dtype=torch.uint8)
    label[:2] = 1
    counts = IoUMetric.intersect_and_union(torch.zeros_like(label), label, 2, 255)
    expected = [[pixel_count - 2, 0], [pixel_count, 2], [pixel_count, 0], [pixel_count - 2, 2]]
    assert [row.tolist() for row in counts] == expected
    assert sum([counts[0]] * 1001)[0].item() == 1001 * (pixel_count - 2)


@pytest.mark.parametrize("ignore_index", [255, 0])
def test_iou_metric_matches_a_confusion_matrix(ignore_index):
    generator = np.random.default_rng(0)
    labels = generator.choice([0, 1, 2, ignore_index], (3, 1, 20, 30))
    predictions = generator.integers(1, 3, labels.shape)
    metric = IoUMetric(ignore_index=ignore_index, iou_metrics=["mIoU", "mFscore"])
    metric.dataset_meta = dict(classes=["a", "b", "c"])
    for prediction, label in zip(torch.tensor(predictions), torch.tensor(labels), strict=True):
        metric.process({}, [dict(pred_sem_seg=dict(data=prediction), gt_sem_seg=dict(data=label))])
    scores = metric.evaluate(3)

    confusion = np.zeros((3, 3), int)
    np.add.at(confusion, (labels[labels != ignore_index], predictions[labels != ignore_index]), 1)
    unions = confusion.sum(0) + confusion.sum(1) - confusion.diagonal()
    expected_iou = np.mean(confusion.diagonal()[unions > 0] / unions[unions > 0])
    assert scores["mIoU"] == pytest.approx(100 * expected_iou, abs=0.005)
    assert scores["aAcc"] == pytest.approx(100 * confusion.trace() / confusion.sum(), abs=0.005)

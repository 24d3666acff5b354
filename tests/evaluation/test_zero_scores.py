import pytest
import torch

from mmwin.evaluation.zero_scores import format_zero_scores, record_zero_scores

CLASSES = ["background", "crack", "unused"]


def test_format_zero_scores_describes_the_best_validation():
    metric = pytest.importorskip("mmseg.evaluation").IoUMetric()
    metric.dataset_meta = dict(classes=CLASSES)
    record_zero_scores(metric)
    scores = []
    for prediction in ([0, 0, 0, 0], [0, 0, 1, 1]):
        sample = dict(pred_sem_seg=prediction, gt_sem_seg=[0, 0, 0, 1])
        metric.process({}, [{key: dict(data=torch.tensor([sample[key]])) for key in sample}])
        scores.append(metric.evaluate(1)["mIoU"])
    [line] = format_zero_scores([metric], scores[0])
    assert "IoU of 0: crack." in line
    assert format_zero_scores([metric], scores[1]) == format_zero_scores([metric], None) == []


def test_format_zero_scores_names_a_class_that_is_never_predicted():
    metric = pytest.importorskip("mmpretrain.evaluation").Accuracy()
    metric.dataset_meta = dict(classes=CLASSES)
    record_zero_scores(metric)
    scores = torch.tensor([0.2, 0.7, 0.1])
    metric.process({}, [dict(pred_score=scores, gt_label=torch.tensor([i])) for i in (0, 1)])
    [line] = format_zero_scores([metric], metric.evaluate(2)["accuracy/top1"])
    assert "accuracy of 0: background." in line

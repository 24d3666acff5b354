"""A detector's report never selects its score threshold on the test data."""

import pytest

from mmwin.evaluation.report.builder import SampleResult
from mmwin.structures.results.base import ClassMetadata
from tests.utils.detection_samples import CLASSES, create_random_dataset, evaluate_samples

pytest.importorskip("mmdet")


@pytest.mark.parametrize(
    ("score_thr", "expected", "source"),
    [(None, 0.3, "fixed default"), (0.805, 0.805, "chosen in validation"), (0.0, 0, "validation")],
)
def test_report_uses_the_validation_threshold_or_the_default(tmp_path, score_thr, expected, source):
    from mmwin.evaluation.report.detection import DetectionReportBuilder

    path, samples = create_random_dataset(tmp_path)
    metric, _ = evaluate_samples(samples, ann_file=path)
    sample_results = [SampleResult("image.png", data=sample["img_id"]) for sample in samples]
    report = DetectionReportBuilder(
        [metric], ClassMetadata(CLASSES), score_thr=score_thr
    ).build_report(sample_results)
    is_true_positive = [
        flag
        for image in metric.match_images()
        for flag in image.is_true_positive[image.scores >= expected]
    ]
    assert report.summary["threshold"] == expected
    assert report.summary["precision"] == pytest.approx(
        sum(is_true_positive) / len(is_true_positive)
    )
    assert source in report.notes[0]

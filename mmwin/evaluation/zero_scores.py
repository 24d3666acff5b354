"""Record the classes that score zero in each validation, which a mean over the classes hides."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import wrapt

from mmwin.errors import escape_control_characters, format_items


class ZeroScores(NamedTuple):
    #: The values of the validation's metrics, which identify it.
    metric_values: list[Any]
    #: The name of the per-class score, and the classes with labels for which it is 0.
    score_name: str
    class_names: list[str]


def record_zero_scores(metric: Any) -> None:
    """Make an `IoUMetric` or `Accuracy` append to its `zero_scores` at each evaluation."""
    type_names = {base.__name__ for base in type(metric).__mro__}
    if "IoUMetric" in type_names:
        score_name, find_indices = "IoU", _find_zero_iou_indices
    elif "Accuracy" in type_names:
        score_name, find_indices = "accuracy", _find_zero_accuracy_indices
    else:
        return

    def compute_and_record(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        metrics = wrapped(*args, **kwargs)
        classes = (metric.dataset_meta or {}).get("classes") or []
        if metrics and args and args[0]:
            indices = find_indices(args[0])
            names = [str(classes[index] if index < len(classes) else index) for index in indices]
            metric.zero_scores.append(ZeroScores(list(metrics.values()), score_name, names))
        return metrics

    if not hasattr(metric, "zero_scores"):
        metric.zero_scores = []
        metric.compute_metrics = wrapt.FunctionWrapper(metric.compute_metrics, compute_and_record)


def format_zero_scores(metrics: Iterable[Any], best_score: float | None) -> list[str]:
    """Name the classes that scored 0 in the validation with `best_score`, or in the last one."""
    lines = []
    for metric in metrics:
        records = [
            record
            for record in getattr(metric, "zero_scores", [])
            if best_score is None or best_score in record.metric_values
        ]
        # Of equal scores, the first remains the best.
        if records and (record := records[-1 if best_score is None else 0]).class_names:
            names = escape_control_characters(format_items(record.class_names, 10))
            lines.append(
                f"Classes with a validation {record.score_name} of 0: {names}. Train for more "
                "epochs, or add examples of them."
            )
    return lines


def _find_zero_iou_indices(results: list[Any]) -> list[int]:
    """Each result has the (intersection, union, predicted, labeled) pixel counts per class."""
    totals: list[Any] = [sum(result[field] for result in results) for field in (0, 3)]
    intersection, labeled = totals
    return [index for index, count in enumerate(labeled) if count and not intersection[index]]


def _find_zero_accuracy_indices(results: list[Any]) -> list[int]:
    labeled, correct = set(), set()
    for result in results:
        has_scores = "pred_score" in result
        prediction = result["pred_score"].argmax() if has_scores else result["pred_label"]
        labeled.add(label := int(result["gt_label"]))
        if int(prediction) == label:
            correct.add(label)
    return sorted(labeled - correct)

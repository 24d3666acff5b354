"""Fit an evaluator to a new dataset, keeping the metrics that the user has chosen."""

from typing import Any

from mmwin.config.changes import ConfigPlan, Priority
from mmwin.config.utils import get_type_name

#: A metric reads the files of one dataset if it has one of these arguments, or a type that
#: contains one of these words.
DATASET_ARGUMENTS = ("ann_file", "seg_prefix")
DATASET_TYPE_WORDS = ("cityscapes", "lvis", "panoptic", "openimages", "crowdhuman")


def plan_default_metric(plan: ConfigPlan, key: str, metric: dict[str, Any]) -> None:
    """Make `metric` the evaluator `key`, after any explicit metrics that suit every dataset."""
    metrics = plan.draft.get(key) if key in plan.explicit_keys else None
    metrics = metrics if isinstance(metrics, list) else [metrics]
    kept_metrics = [item for item in metrics if item and not _reads_dataset(item)]
    plan.draft[key] = [*kept_metrics, metric] if kept_metrics else metric
    plan.record("the report on --data needs this metric", Priority.STRUCTURAL)


def remove_dataset_metrics(plan: ConfigPlan, key: str, kept_type: str) -> None:
    """Remove from the list `key` the metrics of the config's dataset, except `kept_type`."""
    plan.draft[key] = [
        metric
        for metric in plan.draft[key]
        if get_type_name(metric) == kept_type or not _reads_dataset(metric)
    ]
    plan.record("it reads the config's own dataset", Priority.OPTION)


def _reads_dataset(metric: dict[str, Any]) -> bool:
    type_name = get_type_name(metric).lower()
    return any(map(metric.get, DATASET_ARGUMENTS)) or any(
        word in type_name for word in DATASET_TYPE_WORDS
    )

"""Exclude a dataset's ignored regions from a detector's positives and negatives."""

from collections.abc import Iterator
from typing import Any

from mmwin.config.changes import ConfigPlan, Priority
from mmwin.config.utils import find_by_type, get_type_name, iter_dicts
from mmwin.data.inspection.summary import DatasetSummary, Sample
from mmwin.errors import format_items
from mmwin.models import ASSIGNERS

#: A prior is ignored if a region covers at least this fraction of its area.
IGNORE_IOF_THRESHOLD = 0.5


def plan_assigners(plan: ConfigPlan, summary: DatasetSummary) -> None:
    """Select mmwin's assigners if the train split has ignored regions, or note that none fits."""
    samples = [sample for sample in summary.splits["train"] if _has_ignored_region(sample)]
    if not samples:
        return
    assigners = list(_find_assigners(plan.draft.model))
    for assigner in assigners:
        if get_type_name(assigner) in ASSIGNERS:
            assigner["type"] = f"mmwin.{get_type_name(assigner)}"
    reason = "the train split has ignored regions"
    plan.record(reason, Priority.STRUCTURAL)
    for assigner in assigners:
        if get_type_name(assigner) in ASSIGNERS and assigner.get("ignore_iof_thr", -1) <= 0:
            assigner["ignore_iof_thr"] = IGNORE_IOF_THRESHOLD
    # A config for another dataset has -1 only because that dataset had no such regions.
    plan.record(reason, Priority.DERIVED if plan.replaces_dataset else Priority.DEFAULT)
    unsupported = {
        get_type_name(assigner) for assigner in assigners if assigner.get("ignore_iof_thr", -1) <= 0
    }
    if unsupported or not assigners:
        component = format_items(sorted(unsupported)) or "this model's head"
        summary.notes.append(
            f"Ignored regions are trained as background by {component}. An R-CNN with an RPN, or "
            "ATSS, excludes them, unless you set its ignore_iof_thr to -1."
        )
    else:
        summary.notes.append(
            "Anchors and proposals on ignored regions are neither positives nor negatives "
            "(each assigner's ignore_iof_thr)."
        )
    # If every proposal of a batch is ignored, the box classifier gets no gradient.
    may_ignore_all = find_by_type(plan.draft.train_dataloader, "RandomCrop") or any(
        not sample.class_names for sample in samples
    )
    if may_ignore_all and plan.draft.model.get("roi_head") and not unsupported:
        plan.draft.setdefault("find_unused_parameters", True)
        plan.record(reason)


def _has_ignored_region(sample: Sample) -> bool:
    return any(annotation["iscrowd"] for annotation in sample.label.annotations)


def _find_assigners(model: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for node in iter_dicts(model):
        for key, value in node.items():
            if str(key).endswith("assigner") and isinstance(value, dict):
                yield value

"""Run an MMPretrain classifier."""

from typing import Any

from mmpretrain.models import MultiLabelClsHead

from mmwin.predict.backends.base import ModelOutputs


def get_settings(model: Any) -> dict[str, Any]:
    head = getattr(model, "head", None)
    if not isinstance(head, MultiLabelClsHead):
        return {}
    return dict(multi_label=dict(thr=head.thr, topk=head.topk))


def run_model(model: Any, batch: dict[str, list], score_thr: float | None) -> ModelOutputs:
    samples = [sample.numpy() for sample in model.test_step(batch)]
    return dict(
        scores=[sample.pred_score for sample in samples],
        labels=[sample.pred_label for sample in samples],
    )

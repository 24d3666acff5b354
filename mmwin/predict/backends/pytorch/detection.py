"""Run an MMDetection detector on one image, without pasting its masks onto the image."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from mmdet.models import FCNMaskHead
from torch import Tensor

from mmwin.predict.backends.base import ModelOutputs


def get_settings(model: Any) -> dict[str, Any]:
    rcnn = (getattr(model, "test_cfg", None) or {}).get("rcnn") or {}
    return dict(mask_thr=rcnn.get("mask_thr_binary"))


def run_model(model: Any, batch: dict[str, list], score_thr: float | None) -> ModelOutputs:
    with _skip_mask_pasting(model, score_thr):
        [sample] = model(**model.data_preprocessor(batch, False), mode="predict")
    instances = sample.pred_instances.numpy()
    outputs = dict(boxes=instances.bboxes, scores=instances.scores, labels=instances.labels)
    if "masks" in instances:
        outputs["pasted_masks" if instances.masks.dtype == bool else "masks"] = instances.masks
    return outputs


@contextmanager
def _skip_mask_pasting(model: Any, score_thr: float | None) -> Iterator[None]:
    """Apply `score_thr` before the mask head, and keep masks at that head's resolution."""
    with ExitStack() as stack:
        for name, child in model.named_children():
            for module in () if name in ("backbone", "neck") else child.modules():
                test_cfg = getattr(module, "test_cfg", None) or {}
                if score_thr is not None and "score_thr" in test_cfg:
                    stack.callback(test_cfg.update, score_thr=test_cfg["score_thr"])
                    test_cfg["score_thr"] = score_thr
                method = getattr(type(module), "_predict_by_feat_single", None)
                if method is FCNMaskHead._predict_by_feat_single:
                    replacement = partial(_predict_unpasted_masks, module)
                    stack.enter_context(
                        patch.object(module, "_predict_by_feat_single", replacement)
                    )
        yield


def _predict_unpasted_masks(
    head: FCNMaskHead,
    mask_preds: Tensor,
    bboxes: Tensor,
    labels: Tensor,
    img_meta: dict[str, Any],
    activate_map: bool = False,
    **_: Any,
) -> Tensor:
    """Return (N, h, w) mask probabilities. Like the replaced method, rescale `bboxes` in place."""
    bboxes /= bboxes.new_tensor(img_meta["scale_factor"]).repeat(2)
    channels = torch.zeros_like(labels) if head.class_agnostic else labels
    masks = mask_preds[torch.arange(len(labels)), channels].float()
    return masks if activate_map else masks.sigmoid()

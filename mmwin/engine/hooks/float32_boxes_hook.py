"""Keep a detector's box operations in float32 during mixed-precision training."""

from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmengine.utils import apply_to

from mmwin.models.acceleration import import_head_class
from mmwin.registry import HOOKS


@HOOKS.register_module()
class Float32BoxesHook(Hook):
    """Keeps anchors, proposals, NMS and RoIAlign in float32 under autocast.

    mmdet casts coordinates to the dtype of the feature maps, and bfloat16 would round those above
    1,024 to a multiple of 8. mmcv's operators also reject bfloat16.
    """

    def before_run(self, runner: Runner) -> None:
        from mmdet.models import BaseRoIExtractor, BBoxHead, FCNMaskHead
        from mmdet.models.dense_heads.base_dense_head import BaseDenseHead

        for module in runner.model.modules():
            # mmwin's RPNHead casts its outputs itself, since a hook would disable its sparse loss.
            if type(module) is import_head_class("RPNHead"):
                continue
            if isinstance(module, BaseRoIExtractor):
                module.register_forward_pre_hook(lambda _, inputs: _cast_to_float32(inputs))
            elif isinstance(module, BaseDenseHead | BBoxHead | FCNMaskHead):
                module.register_forward_hook(lambda _, inputs, outputs: _cast_to_float32(outputs))


def _cast_to_float32(values: Any) -> Any:
    low_precision_dtypes = (torch.float16, torch.bfloat16)
    return apply_to(
        values, lambda x: torch.is_tensor(x) and x.dtype in low_precision_dtypes, torch.Tensor.float
    )

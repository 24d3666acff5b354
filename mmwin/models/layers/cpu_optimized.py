"""The mixin that runs a head on mmwin's optimized CPU operators, and channels-last on a GPU."""

import re
from typing import Any

import torch
from mmengine.utils import apply_to
from torch import Tensor, nn

from mmwin.ops.cpu.layers import can_use_cpu_ops, use_cpu_ops
from mmwin.ops.fused.dispatch import get_fallback_reason

Module: Any = nn.Module  # The upstream classes are untyped, and so are their attributes.
# Modules whose layers accept any memory format. mmcv's compiled operators require contiguous input.
_LAYOUT_AGNOSTIC_MODULES = re.compile(
    r"torch\.nn\.|mmwin\.|mmcv\.cnn\.bricks\.(conv_module|wrappers)|mm(det|seg)\.models\.losses"
    r"|mmengine\.model\.|mmseg\.models\.(utils\.wrappers|decode_heads\.psp_head)"
)


class CpuOptimizedMixin(Module):
    """Precedes an upstream base class whose `forward` takes and returns feature maps or lists."""

    #: Whether outputs may stay channels-last. `accelerate` sets it if every consumer supports that.
    channels_last = False

    def can_use_fast_path(self, *tensors: Tensor) -> bool:
        return is_mmwin_head(self) and can_use_cpu_ops(*tensors)

    def prefers_channels_last(self) -> bool:
        """Return whether the head convolves its input, rather than flattening it."""
        return True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        (x,) = (*args, *kwargs.values())  # The parameter's name varies among the upstream classes.
        first_feature_map = x if isinstance(x, Tensor) else x[0]
        use_channels_last_on_gpu = (
            self.channels_last
            and first_feature_map.is_cuda
            and get_fallback_reason(first_feature_map) is None
            and self.prefers_channels_last()
        )
        if not (
            (use_channels_last_on_gpu or self.can_use_fast_path(first_feature_map))
            and all(
                _LAYOUT_AGNOSTIC_MODULES.match(type(module).__module__) for module in self.modules()
            )
        ):
            return super().forward(make_contiguous(x))
        if (
            use_channels_last_on_gpu
        ):  # cuDNN's tensor core kernels would transpose any other format.
            return super().forward(make_contiguous(x, torch.channels_last))
        with use_cpu_ops(first_feature_map):
            out = super().forward(x)
        return out if self.channels_last else make_contiguous(out)


def is_mmwin_head(head: object) -> bool:
    """Return whether the type of `head` is one of mmwin's classes, and not a user's subclass."""
    return type(head).__module__.startswith("mmwin.models.")


def make_contiguous(
    feature_maps: Any, memory_format: torch.memory_format = torch.contiguous_format
) -> Any:
    return apply_to(
        feature_maps, torch.is_tensor, lambda x: x.contiguous(memory_format=memory_format)
    )

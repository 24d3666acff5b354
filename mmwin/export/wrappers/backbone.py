"""The export wrapper of a backbone."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from mmwin.export.wrappers.base import ExportWrapper, get_feature_map_axes
from mmwin.utils.model import get_backbone


class BackboneExportWrapper(ExportWrapper):
    """Outputs the NCHW feature map of each stage in `out_indices`."""

    task = "backbone"

    def __init__(self, model: nn.Module) -> None:
        super().__init__(get_backbone(model))
        self.outputs = {
            f"stage{i}": get_feature_map_axes(f"stage{i}") for i in self.model.out_indices
        }

    @staticmethod
    def supports_model(model: nn.Module) -> bool:
        return hasattr(model, "out_indices")

    def compute_agreement(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
        return float(F.cosine_similarity(actual[-1], expected[-1]).mean())

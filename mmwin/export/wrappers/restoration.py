"""The export wrapper of a restorer's network. Tiling stays outside the graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mmwin.export.wrappers.base import ExportWrapper, Tensors, get_feature_map_axes
from mmwin.images import convert_channels, to_unit_range
from mmwin.predict.backends.pytorch.restoration import get_settings
from mmwin.predict.restoration import get_white_level
from mmwin.utils.model import get_backbone

# Used for a bare network, which has no test_cfg.
DEFAULT_TEST_SETTINGS = dict(padding=None, max_side=768, tile_size=512, tile_overlap=64)


class RestorationExportWrapper(ExportWrapper):
    task = "restoration"

    def __init__(self, model: nn.Module) -> None:
        super().__init__(get_backbone(model))
        self.outputs = {"restored": get_feature_map_axes("restored")}
        self.dataset_meta = getattr(model, "dataset_meta", {})
        self.test_settings = (
            get_settings(model) if hasattr(model, "restore") else DEFAULT_TEST_SETTINGS
        )

    @staticmethod
    def supports_model(model: nn.Module) -> bool:
        is_uformer = getattr(get_backbone(model), "family", None) == "uformer"
        return is_uformer or hasattr(model, "restore")

    def get_metadata(self) -> dict[str, Any]:
        order = dict(order="RGB") if self.channels == 3 else {}
        return dict(mean=[0], std=[255], steps=[], pixel_format=None, **order, **self.test_settings)

    def convert_pixels(self, pixels: np.ndarray) -> np.ndarray:
        return 255 * to_unit_range(
            convert_channels(pixels, self.channels), get_white_level(pixels, self.dataset_meta)
        )

    def create_random_input(self, *shape: int) -> Tensor:
        return super().create_random_input(*shape).sigmoid()

    def get_result_tensors(self, result: Any) -> Tensors:
        return (torch.from_numpy(result.get_public_value().astype(np.int32)),)

    def compute_difference(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
        """Integer pixels may also differ by one level, since they are rounded."""
        if not actual[0].is_floating_point() and (actual[0] - expected[0]).abs().max() <= 1:
            return float((actual[0] - expected[0]).abs().max()) / 255
        return super().compute_difference(actual, expected)

    def compute_agreement(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
        """Return the fraction of values that differ by at most 1/255."""
        return float(((actual[0] - expected[0]).abs() <= 1 / 255).float().mean())

"""The export wrapper of a segmentor, which outputs logits at the input's resolution."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmwin.export.wrappers.base import ExportWrapper, Tensors, get_feature_map_axes, pad_to_multiple


class SegmentationExportWrapper(ExportWrapper):
    task = "segmentation"

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model)
        self.outputs = {"logits": get_feature_map_axes("logits")}
        self.test_cfg = self.model.test_cfg or {}
        self.is_sliding = self.test_cfg.get("mode") == "slide"
        for parent in list(self.modules()):
            for name, layer in parent.named_children():
                # mmseg's Upsample calls int() on the size, which would make it static.
                if type(layer).__module__ == "mmseg.models.utils.wrappers":
                    arguments: Any = (
                        layer.size,
                        layer.scale_factor,
                        layer.mode,
                        layer.align_corners,
                    )
                    setattr(parent, name, nn.Upsample(*arguments))

    @staticmethod
    def supports_model(model: nn.Module) -> bool:
        return hasattr(model, "encode_decode")

    def forward(self, images: Tensor, *options: Tensor) -> Tensors:
        # Sliding windows are cut from the padded image, so the caller pads it, not the graph.
        inputs = images if self.is_sliding else self._pad_images(images)
        logits = self.model.encode_decode(inputs, [{"img_shape": inputs.shape[2:]}])
        return (logits if inputs is images else logits[..., : images.shape[2], : images.shape[3]],)

    def _get_padding(self) -> dict[str, Any]:
        """Return the data preprocessor's test-time padding, as a `pad` step's arguments."""
        preprocessor = self.model.data_preprocessor
        test_cfg = getattr(preprocessor, "test_cfg", None) or {}
        height, width = (test_cfg.get("size") or (0, 0))[-2:]
        divisor, value = test_cfg.get("size_divisor") or 1, getattr(preprocessor, "pad_val", 0)
        return dict(height=height, width=width, divisor=divisor, value=value)

    def _pad_images(self, images: Tensor) -> Tensor:
        padding = self._get_padding()
        if padding["height"] or padding["width"]:
            bottom = torch.sym_max(padding["height"] - images.shape[2], 0)
            right = torch.sym_max(padding["width"] - images.shape[3], 0)
            return F.pad(images, (0, right, 0, bottom), value=padding["value"])
        return pad_to_multiple(images, padding["divisor"], padding["value"])

    def get_metadata(self) -> dict[str, Any]:
        # Imported here because it requires mmseg.
        from mmwin.predict.backends.pytorch.segmentation import get_settings

        metadata: dict[str, Any] = get_settings(self.model)
        metadata["tile_size"] = self.test_cfg.get("tile_size")
        if self.is_sliding:
            metadata["slide"] = {key: self.test_cfg[key] for key in ("crop_size", "stride")}
            if getattr(self.model.data_preprocessor, "test_cfg", None):
                metadata["slide"]["padding"] = self._get_padding()
        return metadata

    def get_result_tensors(self, result: Any) -> Tensors:
        return (torch.from_numpy(result.logits.resize(result.labels.shape)),)

    def compute_agreement(self, actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
        if self.model.out_channels > 1:
            return super().compute_agreement(actual, expected)
        threshold = self.model.decode_head.threshold
        is_equal = (actual[0].sigmoid() > threshold) == (expected[0].sigmoid() > threshold)
        return float(is_equal.float().mean())

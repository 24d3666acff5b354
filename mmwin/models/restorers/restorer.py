"""The MMEngine model for restoration: an image-to-image backbone, its loss and its tiling."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement
from torch import Tensor

from mmwin.errors import InvalidArgumentError, MmwinError
from mmwin.models.losses.charbonnier import CharbonnierLoss
from mmwin.registry import MODELS
from mmwin.utils.tiling import RestorationTestConfig


@MODELS.register_module()
class Restorer(BaseModel):
    """Restores images with values in [0, 1].

    Args:
        backbone: The config of the image-to-image network.
        loss: The config of the loss; by default `CharbonnierLoss`.
        padding: "square" pads an untiled image as the paper's benchmarks do. None does not pad.
        max_side: An image with a longer side, or one that runs out of GPU memory, is tiled.
        tile_size: The side length of a tile, in pixels.
        tile_overlap: The overlap of adjacent tiles, at most half of `tile_size`.
        data_preprocessor: As for `mmengine.model.BaseModel`.
        init_cfg: As for `mmengine.model.BaseModel`.
    """

    def __init__(
        self,
        backbone: dict,
        loss: dict | None = None,
        padding: str | None = None,
        max_side: int = 768,
        tile_size: int = 512,
        tile_overlap: int = 64,
        data_preprocessor: dict | None = None,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(data_preprocessor, init_cfg)
        if padding not in (None, "square"):
            raise InvalidArgumentError(
                f'Restorer: `padding` must be "square" or None, got {padding!r}.'
            )
        if not 0 <= 2 * tile_overlap <= tile_size:
            raise InvalidArgumentError(
                f"Restorer: `tile_overlap` must be from 0 to half of {tile_size=}, "
                f"got {tile_overlap}."
            )
        self.backbone = MODELS.build(backbone)
        self.loss = MODELS.build(loss) if loss else CharbonnierLoss()
        self.padding, self.max_side = padding, max_side
        self.tile_size, self.tile_overlap = tile_size, tile_overlap

    def forward(
        self,
        inputs: Tensor | Sequence[Tensor],
        data_samples: Sequence[BaseDataElement] = (),
        mode: str = "tensor",
    ) -> Any:
        """Return the backbone's output, the loss, or the samples with `input` and `output` set."""
        if mode == "tensor":
            return self.backbone(inputs)
        if mode == "loss":
            outputs = self.backbone(_stack_images(inputs))
            _validate_channels(outputs[0], data_samples[0])
            targets = _stack_images([sample.target for sample in data_samples])
            return {"loss": self.loss(outputs, targets)}
        for image, sample in zip(inputs, data_samples, strict=True):
            sample.set_data(dict(input=image, output=self.restore(image[None])[0]))
            _validate_channels(sample.output, sample)
        return data_samples

    def restore(self, images: Tensor) -> Tensor:
        """Restore (B, C, H, W) `images` of any size. Return float32, clamped to [0, 1]."""
        pixels, (height, width) = images.detach().float().cpu().numpy(), images.shape[-2:]
        test_config = RestorationTestConfig(
            self.padding, self.max_side, self.tile_size, self.tile_overlap
        )
        blocks = test_config.run(
            self.run_network, lambda window: pixels[(..., *window)], (height, width)
        )
        output = np.empty(0)
        for window, values in blocks:
            if not output.size:
                output = np.empty((*values.shape[:2], height, width), np.float32)
            output[(..., *window)] = values
        return torch.from_numpy(output).to(images.device).clamp_(0, 1)

    @torch.no_grad()
    def run_network(self, images: np.ndarray) -> np.ndarray:
        """Run the backbone on a (B, C, H, W) array, with the device and dtype of its weights."""
        weight = next(self.backbone.parameters(), torch.empty(0))
        try:
            return self.backbone(torch.from_numpy(images).to(weight)).float().cpu().numpy()
        except torch.cuda.OutOfMemoryError as error:
            raise MemoryError from error


def _stack_images(images: Tensor | Sequence[Tensor]) -> Tensor:
    if len({image.shape for image in images}) > 1:
        raise MmwinError("A batch has images of several sizes. Train with mmwin.PairedCrop.")
    return torch.stack(list(images))


def _validate_channels(output: Tensor, sample: BaseDataElement) -> None:
    """Raise if the channel counts differ, since 1 channel would silently broadcast to 3."""
    if "target" in sample and len(output) != len(sample.target):
        raise MmwinError(
            f"The model outputs {len(output)} channels, but the target of {sample.name} has "
            f"{len(sample.target)}. Set model.backbone.out_channels={len(sample.target)}."
        )

"""A benchmark workload, and one inference or training step of it."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from mmengine.structures import InstanceData, PixelData
from torch import Tensor, nn

from tests.utils.implementations import Implementations, build_backbones, build_full_models

FULL_MODEL_CONFIGS = {"UperNet": "upernet_swin_t_ade20k", "Mask R-CNN": "mask_rcnn_swin_t_coco"}


@dataclass(frozen=True)
class Workload:
    """A model, a batch of images `(B, H, W)`, and how it is run."""

    model: str
    shape: tuple[int, int, int]
    train: bool = False
    arch: str = "tiny"
    window: int = 7
    with_cp: bool = False
    compile_baseline: bool = False
    threads: int | None = None
    new_sizes: bool = False  # each call gets an image of a size not seen before

    def __str__(self) -> str:
        is_full_model = self.model in FULL_MODEL_CONFIGS
        batch, height, width = self.shape
        notes = {
            f"window {self.window}": self.window != 7,
            "with_cp": self.with_cp,
            "one thread": self.threads == 1,
            "new size each call": self.new_sizes,
        }
        return (
            f"{self.model}{' Swin' * is_full_model}-{self.arch[0].upper()} "
            f"{'training' if self.train else 'inference'}, {batch}×{height}×{width}"
        ) + "".join(f", {note}" for note, applies in notes.items() if applies)

    def build_implementations(self) -> Implementations:
        if self.model in FULL_MODEL_CONFIGS:
            return build_full_models(FULL_MODEL_CONFIGS[self.model])
        return build_backbones(self.model, self.arch, self.shape[1:], self.window, self.with_cp)


class Step:
    """Inference, or forward and backward. For a full model, also its losses and AdamW."""

    def __init__(self, workload: Workload, model: nn.Module, device: torch.device) -> None:
        self.workload, self.model, self.device, self.calls = workload, model.to(device), device, 0
        model.train(workload.train)
        batch, height, width = workload.shape
        self.images = torch.rand(
            batch, 3, height, width, generator=torch.Generator().manual_seed(0)
        ).to(device)
        self.samples = self.optimizer = None
        if workload.model in FULL_MODEL_CONFIGS:
            self.samples = [
                _create_sample(workload.model, height, width).to(device) for _ in range(batch)
            ]
            self.optimizer = torch.optim.AdamW(model.parameters(), lr=0) if workload.train else None

    def forward(self) -> Any:
        images = self.images
        if self.workload.new_sizes:
            self.calls += 1
            images = images[..., 4 * self.calls :, 8 * self.calls :].contiguous()
        autocast = (
            torch.autocast("cuda", torch.bfloat16) if self.device.type == "cuda" else nullcontext()
        )
        with torch.set_grad_enabled(self.workload.train), autocast:
            if self.samples is None:
                return self.model(images)
            torch.manual_seed(0)
            if self.workload.train:
                return [self.model.parse_losses(self.model(images, self.samples, mode="loss"))[0]]
            return self.model(images, [sample.clone() for sample in self.samples], mode="predict")

    def __call__(self, after_forward: Callable[[Any], None] = lambda _: None) -> None:
        outputs: list[Tensor] = self.forward()
        after_forward(outputs)
        if self.workload.train:
            sum(out.mean() for out in outputs).backward()
            if self.optimizer:
                self.optimizer.step()
            self.model.zero_grad()


def _create_sample(model: str, height: int, width: int) -> Any:
    """Return one image's annotations: random labels, or seven objects, which is COCO's mean."""
    size, generator = (height, width), torch.Generator().manual_seed(0)
    meta = dict(img_shape=size, ori_shape=size, pad_shape=size, batch_input_shape=size)
    if model == "UperNet":
        from mmseg.structures import SegDataSample

        labels = PixelData(data=torch.randint(150, (1, *size), generator=generator))
        return SegDataSample(metainfo=meta, gt_sem_seg=labels)

    from mmdet.structures import DetDataSample
    from mmdet.structures.mask import BitmapMasks

    corners = torch.rand(7, 2, generator=generator) * torch.tensor([width, height]) / 2
    boxes = torch.cat(
        [corners, corners + 32 + torch.rand(7, 2, generator=generator) * height / 3], 1
    )
    masks = BitmapMasks(torch.ones(7, *size, dtype=torch.uint8).numpy(), *size)
    instances = InstanceData(bboxes=boxes, labels=torch.arange(7), masks=masks)
    return DetDataSample(metainfo=dict(meta, scale_factor=(1.0, 1.0)), gt_instances=instances)

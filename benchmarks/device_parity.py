"""Compare the GPU-only paths outside the backbone with the toolboxes' results on the CPU.

Each function takes a real or a simulated GPU, and raises `AssertionError` on a difference.
"""

import copy
from unittest import mock

import torch
from mmdet.models import DetDataPreprocessor
from mmdet.structures.mask import mask_target
from mmengine import Config, ConfigDict
from mmengine.structures import PixelData
from mmseg.models import UPerHead
from mmseg.structures import SegDataSample

import mmwin
from mmwin.models.async_upload import enable_async_uploads
from mmwin.models.decode_heads import heads
from mmwin.ops import mask_targets
from tests.utils.tiny_models import create_batch


def check_data_preprocessor(device: torch.device) -> None:
    batch = create_batch(Config(dict(default_scope="mmdet")))
    upstream = DetDataPreprocessor((1.0, 2.0, 3.0), (4.0, 5.0, 6.0), 40, bgr_to_rgb=True)
    preprocessor = copy.deepcopy(upstream).to(device)
    enable_async_uploads(preprocessor)
    actual, expected = preprocessor(batch, True), upstream(batch, True)
    torch.testing.assert_close(actual["inputs"].cpu(), expected["inputs"])
    boxes, expected_boxes = (
        data["data_samples"][1].gt_instances.bboxes for data in (actual, expected)
    )
    assert boxes.device.type == device.type and torch.equal(boxes.cpu(), expected_boxes)


def check_mask_targets(device: torch.device) -> None:
    samples = create_batch(Config(dict(default_scope="mmdet")))["data_samples"]
    masks = [sample.gt_instances.masks for sample in samples]
    boxes = torch.rand(8, 2, 2, generator=torch.Generator().manual_seed(0)) * 120 - 10
    boxes = boxes.sort(1).values.flatten(1)
    image_indices, object_indices = torch.arange(8) // 4, torch.arange(8) % 2
    cfg = ConfigDict(mask_size=(7, 9), soft_mask_target=True)
    expected = mask_target(boxes.clone().split(4), object_indices.split(4), masks, cfg)
    arguments = [tensor.to(device) for tensor in (image_indices, object_indices, boxes)]
    for max_pixels in (1, mask_targets.MAX_GPU_PIXELS):
        with mock.patch.object(mask_targets, "MAX_GPU_PIXELS", max_pixels):
            actual = mask_targets.crop_mask_targets(masks, *arguments, cfg.mask_size)
        torch.testing.assert_close(actual.cpu(), expected)


def check_uper_head(device: torch.device) -> None:
    """Compare the loss, the accuracy and all gradients, in float64."""
    torch.manual_seed(0)
    options = dict(in_channels=[4] * 4, in_index=[0, 1, 2, 3], channels=8, num_classes=5)
    upstream = UPerHead(**options, dropout_ratio=0).double()
    head = mmwin.accelerate(copy.deepcopy(upstream)).to(device)
    maps = [torch.randn(2, 4, 19 // 2**i, 26 // 2**i).double() for i in range(4)]
    labels = torch.tensor([0, 1, 2, 3, 4, 255])[torch.randint(6, (2, 1, 75, 101))]
    samples = [SegDataSample(gt_sem_seg=PixelData(data=label)) for label in labels]

    def compute_results(module: UPerHead, device: torch.device) -> list[torch.Tensor]:
        inputs = [x.to(device, copy=True).requires_grad_() for x in maps]
        losses = module.loss(inputs, [sample.to(device) for sample in samples], None)
        gradients = torch.autograd.grad(losses["loss_ce"], [*inputs, *module.parameters()])
        return [x.detach().cpu().double() for x in (*losses.values(), *gradients)]

    with (
        mock.patch.object(heads, "MIN_GPU_CONVOLUTION_SIZE", 0),
        mock.patch.object(heads, "convolve_upsampled", wraps=heads.convolve_upsampled) as spy,
    ):
        actual = compute_results(head, device)
    assert spy.call_count == 3
    expected = compute_results(upstream, torch.device("cpu"))
    torch.testing.assert_close(actual, expected, rtol=1e-6, atol=1e-10)


PARITY_CHECKS = {
    "data preprocessor": check_data_preprocessor,
    "mask targets": check_mask_targets,
    "UPerHead": check_uper_head,
}

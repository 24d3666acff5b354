"""Run an MMSegmentation segmentor on one image, and return its logits."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.structures import PixelData
from mmseg.models import EncoderDecoder
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from torch import Tensor

from mmwin.models.decode_heads.heads import DecodeHead
from mmwin.ops.cpu.layers import can_use_cpu_ops
from mmwin.predict.backends.base import ModelOutputs
from mmwin.structures.logits import Logits
from mmwin.utils.tiling import HeightWidth

MAX_LOGITS_PER_CHUNK = 2**25  # 128 MiB in float32


def get_settings(model: Any) -> dict[str, Any]:
    head = model.decode_head
    return dict(align_corners=model.align_corners, threshold=getattr(head, "threshold", None))


def run_model(model: Any, batch: dict[str, list], score_thr: float | None) -> ModelOutputs:
    data = model.data_preprocessor(batch, False)
    images, [sample] = data["inputs"], data["data_samples"]
    if _can_use_head_logits(model):
        logits = model.decode_head(model.extract_feat(images))
    else:
        logits = model.inference(images, [sample.metainfo])
    return _convert_outputs(logits, images, sample)


def predict_labels(model: Any, images: Tensor, samples: list[Any] | None = None) -> list[Any]:
    """Replace `model.predict`, omitting `seg_logits` where that saves computation or memory."""
    if not (samples and _can_skip_logits(model, images, samples)):
        return type(model).predict(model, images, samples)
    batch_logits = model.decode_head(model.extract_feat(images))
    for logits, sample in zip(batch_logits.split(1), samples, strict=True):
        size = tuple(sample.ori_shape[:2])
        if can_use_cpu_ops(images):
            outputs = _convert_outputs(logits, images, sample)
            array = Logits.from_outputs(outputs, get_settings(model)).compute_labels(size)
            labels = torch.from_numpy(array.astype(np.int64))[None]
        else:
            labels = _compute_labels_in_chunks(model, logits, *_get_sizes(images, sample), size)
        sample.pred_sem_seg = PixelData(data=labels)
    return samples


def _can_skip_logits(model: Any, images: Tensor, samples: list[Any]) -> bool:
    size = tuple(samples[0].get("pad_shape", samples[0].img_shape)[:2])
    return (
        size == images.shape[2:]
        and not any(sample.get("flip") for sample in samples)
        and _can_use_head_logits(model)
        and (model.out_channels > 1 or can_use_cpu_ops(images))
    )


def _compute_labels_in_chunks(
    model: Any, logits: Tensor, padded: HeightWidth, unpadded: HeightWidth, size: HeightWidth
) -> Tensor:
    """Return the `(1, H, W)` argmax of `(1, C, h, w)` logits, resizing a few classes at a time."""
    resize = partial(F.interpolate, mode="bilinear", align_corners=model.align_corners)
    chunk_size = max(MAX_LOGITS_PER_CHUNK // max(math.prod(padded), math.prod(size)), 1)

    def find_maximum(start: int) -> tuple[Tensor, Tensor]:
        chunk = resize(logits[:, start : start + chunk_size], padded)
        values, indices = resize(chunk[..., : unpadded[0], : unpadded[1]], size).max(1)
        return values, indices + start

    maxima, labels = find_maximum(0)
    for values, indices in map(find_maximum, range(chunk_size, logits.shape[1], chunk_size)):
        maxima, labels = maxima.maximum(values), indices.where(values > maxima, labels)
    return labels


def _get_sizes(images: Tensor, sample: Any) -> tuple[HeightWidth, HeightWidth]:
    """Return the size of `sample`'s input with and without the data preprocessor's padding."""
    _, right, _, bottom = sample.get("img_padding_size", sample.get("padding_size", [0] * 4))
    height, width = images.shape[2:]
    return (height, width), (height - bottom, width - right)


def _convert_outputs(logits: Tensor, images: Tensor, sample: Any) -> ModelOutputs:
    padded, unpadded = _get_sizes(images, sample)
    return dict(logits=logits.float().contiguous().cpu().numpy(), padded=padded, unpadded=unpadded)


def _can_use_head_logits(model: Any) -> bool:
    """Return whether `model.inference` only resizes the decode head's low-resolution logits."""
    head = type(model.decode_head)
    return (
        type(model) is EncoderDecoder
        and model.test_cfg.get("mode") == "whole"
        and head.predict is BaseDecodeHead.predict
        and head.predict_by_feat in (BaseDecodeHead.predict_by_feat, DecodeHead.predict_by_feat)
    )

"""Resize pretrained parameters for another window size, image size or channel count."""

from math import isqrt
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

STEM_WEIGHT_KEYS = ("patch_embed.projection.weight", "input_proj.weight")


def resize_parameter(
    key: str, tensor: Tensor, shape: torch.Size, backbone: Any
) -> tuple[Tensor, str] | None:
    """Return `tensor` resized to `shape`, and a description of the change for the log.

    The result is None if the parameter `key` of `backbone` cannot be resized to `shape`.
    """
    old_shape, new_shape = tensor.shape, shape
    if key.endswith("relative_position_bias_table") and old_shape[1:] == new_shape[1:]:
        old_side, new_side = isqrt(old_shape[0]), isqrt(new_shape[0])
        if old_side**2 == old_shape[0]:
            table = _resize_to_tokens(
                tensor.T.reshape(1, -1, old_side, old_side), (new_side, new_side)
            )[0]
            return table, f"bias tables from window {(old_side + 1) // 2} to {(new_side + 1) // 2}"
    if key == "absolute_pos_embed" and (feature_map := _view_as_feature_map(tensor)) is not None:
        rows, columns = backbone.pretrain_grid
        if feature_map.shape[1] == new_shape[-1]:
            height, width = feature_map.shape[2:]
            description = f"absolute embedding from {height}×{width} to {rows}×{columns}"
            return _resize_to_tokens(feature_map, (rows, columns)), description
    if key in STEM_WEIGHT_KEYS and old_shape[0] == new_shape[0] and old_shape[2:] == new_shape[2:]:
        return _adapt_input_channels(
            tensor, new_shape[1]
        ), f"stem from {old_shape[1]} to {new_shape[1]} channels"
    if key.startswith("output_proj.") and new_shape[0] == 1 and old_shape[1:] == new_shape[1:]:
        return tensor.float().mean(0, keepdim=True), f"output from {old_shape[0]} channels to 1"
    return None


def _view_as_feature_map(embedding: Tensor) -> Tensor | None:
    """View an absolute embedding as (1, C, H, W); a (1, N, C) one must cover a square."""
    if embedding.ndim == 4:
        return embedding
    side = isqrt(embedding.shape[1])
    return embedding.mT.unflatten(2, (side, side)) if side**2 == embedding.shape[1] else None


def _resize_to_tokens(feature_map: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize (1, C, h, w) bicubically, as the authors do, to tokens (1, H·W, C)."""
    return F.interpolate(feature_map.float(), size, mode="bicubic").flatten(2).mT.contiguous()


def _adapt_input_channels(weight: Tensor, channels: int) -> Tensor:
    """Adapt a convolution's `weight` to `channels` inputs, preserving the scale of its output.

    With fewer channels, each gets an equal fraction of the filters' sum. With more, the filters
    repeat cyclically (R, G, B, R, ...), and each is divided by its number of copies.
    """
    weight = weight.float()
    if channels < weight.shape[1]:
        return weight.sum(1, keepdim=True).repeat(1, channels, 1, 1) / channels
    filter_indices = torch.arange(channels, device=weight.device) % weight.shape[1]
    return weight[:, filter_indices] / filter_indices.bincount()[filter_indices, None, None]

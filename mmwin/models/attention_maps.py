"""Extract the attention weights of a block, and a heat map for one query."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mmwin.errors import InvalidArgumentError, format_items
from mmwin.models.backbones.base import BaseBackbone
from mmwin.models.layers.attention import Attention
from mmwin.ops import Geometry
from mmwin.ops.attention import window_reverse


class AttentionMap(NamedTuple):
    #: `(B, windows, heads, N, N)` for each branch of the heads: Swin has one, and CSWin two.
    #: Windows, and the N tokens of each, are in row-major order after padding and shifting.
    weights: list[Tensor]
    #: `(B, heads, H, W)`: the attention weight from the query pixel's token to each pixel's token.
    heat_map: Tensor


def attention_map(
    network: BaseBackbone, images: Tensor, block: str, pixel: tuple[int, int] = (0, 0)
) -> AttentionMap:
    """Run `network` on NCHW `images`, and return the attention of one block.

    Args:
        network: A Swin, a CSWin or a Uformer; in a larger model, its `backbone`.
        images: The `(B, C, H, W)` input.
        block: The block's name, such as "stages.2.blocks.3" or "encoders.1.0".
        pixel: The (row, column) in `images` whose token is the query of the heat map.
    """
    strides, (height, width) = network.get_block_strides(), images.shape[2:]
    blocks = {name: module for name, module in network.named_modules() if module in strides}
    if block not in blocks:
        raise InvalidArgumentError(
            f"`block` must be one of {format_items(blocks, 4)}, got {block!r}."
        )
    if not (0 <= pixel[0] < height and 0 <= pixel[1] < width):
        raise InvalidArgumentError(
            f"`pixel` must be a (row, column) within {height}×{width}, got {pixel}."
        )
    layer: Any = next(module for module in blocks[block].modules() if isinstance(module, Attention))
    size, captured_weights = _capture_attention(network, images, layer)
    if not captured_weights:
        raise InvalidArgumentError(
            f"`block` {block!r} is not executed. Add its stage to the backbone's out_indices."
        )

    rows, columns = (
        (torch.arange(pixel_count, device=images.device) // strides[blocks[block]]).clamp(
            max=token_count - 1
        )
        for pixel_count, token_count in zip((height, width), size, strict=True)
    )
    query = int(rows[pixel[0]]) * size[1] + int(columns[pixel[1]])
    weights = [branch.unflatten(0, (len(images), -1)) for branch in captured_weights]
    geometries = getattr(layer, "geometries", None) or [layer.geometry]
    maps = [
        _compute_query_map(*branch, size, query) for branch in zip(weights, geometries, strict=True)
    ]
    return AttentionMap(weights, torch.cat(maps, 1)[:, :, rows[:, None], columns])


def _capture_attention(
    network: nn.Module, images: Tensor, layer: Attention
) -> tuple[list[int], list[Tensor]]:
    """Return the [height, width] of the layer's input, and the weights of each branch."""
    size: list[int] = []
    weights: list[Tensor] = []
    with (
        layer.register_forward_pre_hook(lambda _, inputs: size.extend(inputs[0].shape[1:3])),
        layer.softmax.register_forward_hook(lambda _, __, out: weights.append(out)),
        torch.no_grad(),
    ):
        network(images)
    return size, weights


def _compute_query_map(weights: Tensor, geometry: Geometry, size: list[int], query: int) -> Tensor:
    """Return the weights of the token `query` as a `(B, heads, h, w)` feature map."""
    batch_size, window_count, head_count, token_count, _ = weights.shape
    window, position = divmod(
        int(geometry.compute_slots(size[0], size[1], weights.device)[query]), token_count
    )
    keys = weights.new_zeros(batch_size, window_count, token_count, head_count)
    # Uformer's concat-cross block has a second set of keys, at the same positions.
    keys[:, window] = weights[:, window, :, position].unflatten(2, (-1, token_count)).sum(2).mT
    return window_reverse(keys.flatten(0, 1), geometry, size[0], size[1]).permute(0, 3, 1, 2)

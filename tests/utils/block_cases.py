"""The blocks on which every backend is compared with the modules in float64."""

from functools import partial

from torch import nn

from mmwin.models.layers.attention import CrossShapedAttention, WindowAttention
from mmwin.models.layers.block import MLP, Block
from mmwin.models.layers.lewin import build_lewin_block
from mmwin.ops import Geometry


def build_window_block(head_dim: int, geometry: Geometry, **arguments: bool) -> Block:
    return _build_block(2 * head_dim, WindowAttention(2 * head_dim, 2, geometry, **arguments))


def build_stripe_block(head_dim: int, width: int | None, lepe: bool = True) -> Block:
    stripes = [Geometry(None, width, centered=True), Geometry(width, None, centered=True)]
    geometries = stripes if width else [Geometry()]
    return _build_block(2 * head_dim, CrossShapedAttention(2 * head_dim, 2, geometries, lepe))


def _build_block(channels: int, attn: nn.Module) -> Block:
    return Block(channels, attn, MLP(channels, 2 * channels, nn.GELU()), drop_path=0.1)


BLOCK_CASES = {
    "window 7": partial(build_window_block, 32, Geometry(7, 7)),
    "shifted window 7": partial(build_window_block, 32, Geometry(7, 7, 3)),
    "classifier's window 7": partial(
        build_window_block, 24, Geometry(7, 7, 3, shift_small_map=False)
    ),
    "shifted window 12": partial(build_window_block, 32, Geometry(12, 12, 6)),
    "window without biases": partial(
        build_window_block, 16, Geometry(7, 7, 3), qkv_bias=False, position_bias=False
    ),
    "masked window 8": partial(
        build_lewin_block, 32, 2, Geometry(8, 8, 4, mask_padding=True), False, 0
    ),
    "modulated window 8, wide heads": partial(
        build_lewin_block, 88, 2, Geometry(8, 8, mask_padding=True), True, 0
    ),
    "stripes of 1": partial(build_stripe_block, 32, 1),
    "stripes of 2": partial(build_stripe_block, 32, 2),
    "stripes of 7": partial(build_stripe_block, 24, 7),
    "global": partial(build_stripe_block, 48, None),
    "global, no position": partial(build_stripe_block, 64, None, lepe=False),
}

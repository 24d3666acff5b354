"""HTC++'s global block, and CSWin's relative and per-block conditional position encodings."""

from itertools import product

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from mmwin.checkpoints import load_weights
from mmwin.errors import MmwinError
from mmwin.ops import use_backend
from tests.utils.backbones import (
    build_small_backbone,
    create_images,
    get_used_backends,
    run_reference,
)
from tests.utils.block_comparison import assert_results_close, run_forward_backward


@torch.no_grad()
def test_global_block_matches_pytorch_encoder_layer():
    stage = build_small_backbone("swin", final_global_attention=True).stages[3]
    block, attention = stage.global_block, stage.global_block.attn.w_msa
    layer = nn.TransformerEncoderLayer(128, 8, 512, 0.0, "gelu", batch_first=True, norm_first=True)
    layer.norm1, layer.norm2, layer.self_attn.out_proj = block.norm1, block.norm2, attention.proj
    layer.linear1, layer.linear2 = block.ffn.layers[0][0], block.ffn.layers[1]
    layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias = attention.qkv.parameters()
    x = create_images(2, 9, 11, 128)  # larger than a window
    expected = layer(stage.blocks[0](x).flatten(1, 2)).view_as(x)
    torch.testing.assert_close(stage(x), expected, atol=2e-5, rtol=2e-5)


@pytest.mark.parametrize(("backend", "with_cp"), [("banded", False), ("sdpa", True)])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("swin", dict(final_global_attention=True)),
        ("cswin", dict(position="conditional_per_block")),
    ],
    ids=["global", "conditional"],
)
def test_variant_runs_fused_and_matches_reference_path(name, arguments, backend, with_cp):
    model = build_small_backbone(name, with_cp=with_cp, **arguments)
    images = create_images(1, 3, 40, 70)
    with use_backend(backend):
        actual = run_forward_backward(model, images)
    assert get_used_backends(model) == {backend}
    assert_results_close(actual, run_reference(model, images))


def test_global_block_is_optional_only_in_pretrained_weights(tmp_path):
    pretrained = nn.ModuleDict(dict(backbone=build_small_backbone("swin")))
    torch.save(pretrained.state_dict(), path := tmp_path / "pretrained.pth")
    backbone = build_small_backbone(
        "swin", final_global_attention=True, init_cfg=dict(checkpoint=str(path))
    )
    backbone.init_weights()
    state, expected = backbone.state_dict(), pretrained.backbone.state_dict()
    torch.testing.assert_close({key: state[key] for key in expected}, dict(expected))
    with pytest.raises(MmwinError, match="lacks weights that this model requires"):
        load_weights(nn.ModuleDict(dict(backbone=backbone)), path)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("stages.1.positions.0.weight", 3), ("stages.3.global_block.norm1.weight", 8)],
)
def test_get_layer_depth_of_added_layers(name, expected):
    assert build_small_backbone("swin").get_layer_depth(name) == (expected, 9)


@torch.no_grad()
def test_conditional_encoding_precedes_every_block():
    stage = build_small_backbone("cswin", position="conditional_per_block").stages[0]
    expected = x = create_images(1, 5, 6, 16)
    for conv, block in zip(stage.positions, stage.blocks, strict=True):
        assert not block.attn.lepe
        encoding = F.conv2d(expected.movedim(3, 1), conv.weight, conv.bias, padding=1, groups=16)
        expected = block(expected + encoding.movedim(1, 3))
    torch.testing.assert_close(stage(x), expected)


@torch.no_grad()
def test_relative_bias_matches_explicit_attention_with_clipped_offsets():
    backbone = build_small_backbone("cswin", position="relative", stripe_widths=(1, 2, 2))
    attention = backbone.stages[2].blocks[0].attn  # 4 heads; a side of 14 tokens at 224×224
    x, tokens = create_images(1, 16, 4, 64), list(product(range(16), range(4)))
    vertical, horizontal = (bias.relative_position_bias_table for bias in attention.position_biases)
    vertical, horizontal = vertical.view(27, 3, 2), horizontal.view(3, 27, 2)
    bias = torch.full((4, 64, 64), -torch.inf)
    for (i, (y1, x1)), (j, (y2, x2)) in product(enumerate(tokens), repeat=2):
        if x1 // 2 == x2 // 2:
            bias[:2, i, j] = vertical[max(-13, min(y1 - y2, 13)) + 13, x1 - x2 + 1]
        if y1 // 2 == y2 // 2:
            bias[2:, i, j] = horizontal[y1 - y2 + 1, x1 - x2 + 13]
    q, k, v = attention.qkv(x).view(64, 3, 4, 16).permute(1, 2, 0, 3)
    out = (q @ k.mT / 4 + bias).softmax(-1) @ v
    expected = attention.proj(out.transpose(0, 1).reshape(x.shape))
    torch.testing.assert_close(attention(x), expected)

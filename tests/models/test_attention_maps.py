"""Compare attention maps with upstream Swin's weights and with the window geometry."""

import pytest
import torch
from mmdet.models.backbones import SwinTransformer as UpstreamSwin

from mmwin import SwinTransformer, attention_map
from mmwin.errors import InvalidArgumentError
from tests.utils.backbones import (
    HIERARCHICAL_ARGS,
    build_small_backbone,
    create_images,
    get_used_backends,
)
from tests.utils.block_comparison import compute_relative_error, randomize_parameters


def test_attention_weights_match_upstream_swin():
    upstream = randomize_parameters(UpstreamSwin(**HIERARCHICAL_ARGS))
    model, captured = SwinTransformer(**HIERARCHICAL_ARGS), []
    model.load_state_dict(upstream.state_dict())
    softmax = upstream.stages[1].blocks[1].attn.w_msa.softmax
    softmax.register_forward_hook(lambda _, __, out: captured.append(out))
    upstream(x := create_images(2, 3, 90, 130))
    (weights,) = attention_map(model, x, "stages.1.blocks.1").weights
    assert compute_relative_error(weights.flatten(0, 1), captured[0]) < 2e-5
    model(x)
    assert get_used_backends(model) == {"banded"}  # No hook remains registered.


def test_heat_map_covers_shifted_window():
    heat_map = attention_map(
        build_small_backbone("swin"), create_images(1, 3, 112, 112), "stages.0.blocks.1", (20, 50)
    ).heat_map
    inside = torch.zeros(112, 112, dtype=torch.bool)
    inside[12:40, 40:68] = True
    assert heat_map.shape == (1, 2, 112, 112) and ((heat_map > 0) == inside).all()
    assert torch.allclose(heat_map.sum((2, 3)), torch.tensor(4.0 * 4))


def test_heat_map_covers_both_stripes():
    heat_map = attention_map(
        build_small_backbone("cswin"), create_images(1, 3, 64, 96), "stages.1.blocks.0", (20, 50)
    ).heat_map
    vertical, horizontal = torch.zeros(2, 64, 96, dtype=torch.bool)
    vertical[:, 48:64] = horizontal[16:32] = True
    assert ((heat_map[0, :2] > 0) == vertical).all() and ((heat_map[0, 2:] > 0) == horizontal).all()


@pytest.mark.parametrize("skip", ["concat", "cross", "concat_cross"])
def test_heat_map_handles_uformer_padding(skip):
    heat_map = attention_map(
        build_small_backbone("uformer", skip=skip), create_images(), "decoders.2.0", (3, 20)
    ).heat_map
    assert heat_map.shape[2:] == (27, 45) and heat_map[..., :16, 16:32].all()
    assert torch.allclose(heat_map.sum((2, 3)), torch.tensor(2.0 * 2))


def test_attention_map_rejects_invalid_arguments():
    with pytest.raises(InvalidArgumentError, match=r"`block`.*stages\.0\.blocks\.0.*'stage1'"):
        attention_map(build_small_backbone("swin"), create_images(), "stage1")
    with pytest.raises(InvalidArgumentError, match=r"`pixel`.*27×45.*\(40, 20\)"):
        attention_map(build_small_backbone("swin"), create_images(), "stages.0.blocks.0", (40, 20))

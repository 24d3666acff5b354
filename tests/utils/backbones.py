"""Small Swin, CSWin and Uformer backbones for tests."""

import pytest
import torch

from mmwin import CSWinTransformer, SwinTransformer, Uformer, choices
from mmwin.ops import use_backend
from tests.utils.block_comparison import randomize_parameters, run_forward_backward

HIERARCHICAL_ARGS = dict(
    embed_dims=16, depths=(2, 2, 2, 1), num_heads=(2, 4, 4, 8), drop_path_rate=0.0
)
UFORMER_ARGS = dict(
    embed_dims=8, depths=(2, 1, 1, 1, 1, 1, 1, 1, 2), modulator=True, drop_path_rate=0.0
)
BACKBONES = {
    "swin": (SwinTransformer, HIERARCHICAL_ARGS),
    "cswin": (CSWinTransformer, HIERARCHICAL_ARGS),
    "uformer": (Uformer, UFORMER_ARGS),
}
parametrize_backbones = pytest.mark.parametrize("name", BACKBONES)


def build_small_backbone(name, **kwargs):
    backbone_class, defaults = BACKBONES[name]
    return randomize_parameters(backbone_class(**defaults | kwargs))


def create_images(*shape):
    return torch.randn(shape or (2, 3, 27, 45), generator=torch.Generator().manual_seed(1))


def run_reference(model, image):
    with use_backend("reference"):
        return run_forward_backward(model, image)


def get_used_backends(model):
    """Return the set of backends that the blocks of `model` used in their latest calls."""
    return {selection.backend for selection in choices(model).values()}

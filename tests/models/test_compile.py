"""Compare blocks compiled by Inductor with eager execution."""

import copy

import pytest
import torch

from mmwin import CSWinTransformer, SwinTransformer
from mmwin.models.compile import compile_blocks
from tests.utils.backbones import create_images
from tests.utils.block_comparison import (
    assert_results_close,
    randomize_parameters,
    run_forward_backward,
)

pytestmark = [pytest.mark.slow, pytest.mark.skipif(torch.__version__ < "2.7", reason="needs 2.7")]
#: Batches of COCO's multi-scale training, padded to multiples of 32.
SIZES = [(short, long) for short in (480, 576, 672, 736, 800) for long in (800, 1088)]
SIZES += [(long + 256, short) for short, long in SIZES]


@pytest.mark.parametrize("backbone_class", [SwinTransformer, CSWinTransformer])
def test_compile_blocks_shares_one_graph_across_blocks_and_sizes(backbone_class, request):
    from torch._dynamo.utils import counters
    from torch._inductor import config

    (eager_random_patch := config.patch(fallback_random=True)).__enter__()
    request.addfinalizer(lambda: eager_random_patch.__exit__(None, None, None))
    torch.compiler.reset()
    counters.clear()
    eager = backbone_class(
        embed_dims=8, depths=(4, 1), num_heads=(2, 2), out_indices=0, drop_path_rate=0.5
    )
    eager.stages[0].blocks = eager.stages[0].blocks[1::2]  # differ only in drop path rate
    model = copy.deepcopy(randomize_parameters(eager))
    compile_blocks(model)
    for size in [(800, 800), *SIZES]:
        x = create_images(2, 3, *size)
        actual = run_forward_backward(model, x)
        if size in SIZES[::7]:
            assert_results_close(actual, run_forward_backward(eager, x), 1e-4)
        assert counters["stats"]["unique_graphs"] == 1, size

"""The operators that export substitutes, against PyTorch's."""

import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from mmwin.export.rewrites import adaptive_avg_pool2d, gelu
from tests.reference.cases import noise

sides = st.integers(1, 20)


@given(sides, sides, st.sampled_from([1, 2, 3, 6, (2, 5)]))
def test_adaptive_avg_pool2d_equals_pytorch(height, width, bins):
    x = noise("map", (2, 3, height, width))
    torch.testing.assert_close(adaptive_avg_pool2d(x, bins), F.adaptive_avg_pool2d(x, bins))


def test_gelu_equals_pytorch():
    x = torch.linspace(-6, 6, 99)
    for approximate in ("none", "tanh"):
        torch.testing.assert_close(gelu(x, approximate), F.gelu(x, approximate=approximate))

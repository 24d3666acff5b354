"""Compare blockwise resizing of logits with PyTorch."""

import numpy as np
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from mmwin.structures.logits import Logits

seeds = st.integers(0, 2**32)
sizes = st.tuples(st.integers(1, 150), st.integers(1, 150))
hypothesis_settings = settings(max_examples=40, deadline=None, derandomize=True)


@hypothesis_settings
@given(seeds, sizes, st.sampled_from([1, 2, 300]), st.booleans())
def test_logits_and_labels_match_pytorch_interpolation(seed, size, class_count, align_corners):
    def resize(x, size):
        return F.interpolate(x, size, mode="bilinear", align_corners=align_corners)

    coarse = torch.randn(1, class_count, 2, 3, generator=torch.Generator().manual_seed(seed))
    values = resize(coarse, (16, 24))  # Smooth, so that some blocks have a single label.
    [expected] = resize(resize(values, (64, 96))[..., :50, :90], size)
    logits = Logits(values[0].numpy(), (64, 96), (50, 90), align_corners, threshold=0.3)
    np.testing.assert_allclose(logits.resize(size), expected, atol=1e-4)

    if class_count == 1:
        expected = torch.cat([torch.full_like(expected, 0.3), expected.sigmoid()])
    selected = expected.gather(0, torch.tensor(logits.compute_labels(size).astype(int))[None])[0]
    torch.testing.assert_close(selected, expected.amax(0), atol=1e-5, rtol=0)

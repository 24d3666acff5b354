from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine.structures import BaseDataElement

from mmwin.engine.hooks.mixup_hook import MixUpHook


@pytest.fixture(autouse=True)
def set_seeds():
    torch.manual_seed(0)
    np.random.seed(0)


@pytest.mark.parametrize(("iteration", "mixes"), [(1, False), (2, True)])
def test_mixup_hook_blends_inputs_and_targets_identically_after_start(iteration, mixes):
    originals = torch.eye(6)
    batch = dict(
        inputs=list(originals), data_samples=[BaseDataElement(target=2 * x) for x in originals]
    )
    MixUpHook(start=0.2).before_train_iter(SimpleNamespace(iter=iteration, max_iters=10), 0, batch)
    inputs = torch.stack(batch["inputs"])
    torch.testing.assert_close(torch.stack([s.target for s in batch["data_samples"]]), 2 * inputs)
    torch.testing.assert_close(inputs.sum(1), torch.ones(6))
    assert (inputs > 0).sum(1).max() == (2 if mixes else 1)

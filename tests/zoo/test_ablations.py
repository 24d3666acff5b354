"""Each ablation changes the outputs, even with all shared weights equal to the baseline's."""

import itertools

import pytest
import torch

from mmwin.registry import MODELS
from mmwin.zoo import load_zoo_entries
from tests.reference.cases import noise
from tests.utils.shipped_configs import load_shipped_config
from tests.utils.state_dicts import fill_parameters


@pytest.mark.parametrize("family", ["swin", "cswin"])
@torch.no_grad()
def test_ablations_differ_from_their_baseline_and_from_each_other(family):
    def compute_output(name):
        small_arch = dict(embed_dims=16, depths=(2, 2, 2, 2), num_heads=(4, 4, 4, 4))
        # `fill_parameters` derives each value from the parameter's name.
        backbone = fill_parameters(
            MODELS.build({**load_shipped_config(name).model.backbone, **small_arch})
        )
        return backbone(noise("image", (1, 3, 96, 96)))[-1]

    baseline = f"cls_{family}_t_in1k"
    assert torch.equal(compute_output(baseline), compute_output(baseline))
    outputs = {
        name: compute_output(name)
        for name in load_zoo_entries()
        if name.startswith(f"cls_{family}_t_")
    }
    assert len(outputs) > 4
    for first, second in itertools.combinations(outputs, 2):
        assert (outputs[first] - outputs[second]).abs().max() > 1e-3, (first, second)

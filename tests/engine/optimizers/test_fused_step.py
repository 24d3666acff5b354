"""The fused optimizer step, and learning rate scaling."""

import copy

import pytest
import torch
from mmengine.optim import build_optim_wrapper

from mmwin.engine import launch
from mmwin.engine.optimizers import fused_step
from tests.utils.linear_runs import LinearModel, build_linear_config


@pytest.mark.parametrize("optimizer_type", ["AdamW", "SGD"])
def test_merged_step_matches_mmengine_and_restores_groups(optimizer_type):
    settings = dict(
        optimizer=dict(type=optimizer_type, lr=0.1, weight_decay=0.3),
        paramwise_cfg=dict(norm_decay_mult=0, custom_keys={"layers.3": dict(lr_mult=0.5)}),
    )
    torch.manual_seed(0)
    model = LinearModel()
    upstream = build_optim_wrapper(copy.deepcopy(model), copy.deepcopy(settings)).optimizer
    fused_step.enable_fused_kernel(settings["optimizer"])
    optimizer = build_optim_wrapper(model, settings).optimizer
    fused_step.merge_groups_during_step(optimizer)
    group_counts = []
    optimizer.register_step_pre_hook(lambda *_: group_counts.append(len(optimizer.param_groups)))

    for _ in range(3):
        for group, upstream_group in zip(
            optimizer.param_groups, upstream.param_groups, strict=True
        ):
            group["lr"], upstream_group["lr"] = group["lr"] / 2, upstream_group["lr"] / 2
            group["params"][0].grad = upstream_group["params"][0].grad = torch.randn_like(
                group["params"][0]
            )
        optimizer.step()
        upstream.step()
    assert group_counts == [3, 3, 3]
    weights = [
        [group["params"] for group in candidate.param_groups] for candidate in (optimizer, upstream)
    ]
    torch.testing.assert_close(*weights)


def test_scale_lr_counts_accumulated_batches(tmp_path):
    scaling = dict(enable=True, base_batch_size=16)
    cfg = build_linear_config(tmp_path, auto_scale_lr=scaling, param_scheduler=None)
    cfg.train_cfg.max_epochs = 1
    learning_rates = [
        group["lr"] for group in launch.train(cfg).optim_wrapper.optimizer.param_groups
    ]
    assert learning_rates == pytest.approx([0.05 * (2 * 2) / 16] * 5)

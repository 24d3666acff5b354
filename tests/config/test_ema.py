"""Rescaled EMA and other hooks. The averages are checked by running MMEngine's `EMAHook`."""

import math
from types import SimpleNamespace

import pytest
import torch
from mmengine.registry import HOOKS

from mmwin.config import load_config
from tests.utils.linear_runs import LinearDataset
from tests.utils.schedulers import compute_lr_factors
from tests.utils.schedules import configure_schedule

EPOCH_LENGTH = 4  # iterations of 256 samples, an eighth of the recipe's batch


def configure_recipe(tmp_path, text="", *, image_count=None, epochs=None, overrides=None):
    """Configure CSWin-T's 310-epoch recipe, with `text` appended, for a small dataset."""
    pytest.importorskip("mmpretrain")
    dataset = dict(_delete_=True, type=LinearDataset.__name__, size=256 * EPOCH_LENGTH)
    (tmp_path / "user.py").write_text(
        '_base_ = "mmwin::cswin/cls_cswin_t_in1k.py"\n'
        f"train_dataloader = dict(dataset={dataset})\n{text}"
    )
    cfg = load_config(tmp_path / "user.py")
    overrides = {"fine_tuning": None, **(overrides or {})}
    cfg.merge_from_dict(overrides)
    return cfg, configure_schedule(cfg, image_count, epochs, None, overrides)


def measure_initial_weight_fraction(cfg):
    """Return the EMA of a weight that is 1 until the average starts, and 0 from then on."""
    options = {key: value for key, value in cfg.custom_hooks[0].items() if key != "priority"}
    hook, model = HOOKS.build(options), torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(model.weight)
    epoch_count = cfg.train_cfg.max_epochs
    runner = SimpleNamespace(
        model=model, max_epochs=epoch_count, max_iters=epoch_count * EPOCH_LENGTH
    )
    hook.before_run(runner)
    hook.before_train(runner)
    for iteration in range(runner.max_iters):
        runner.iter, runner.epoch = iteration, iteration // EPOCH_LENGTH
        hook.after_train_iter(runner, iteration)
        if hook.ema_model.steps:
            torch.nn.init.zeros_(model.weight)
    return hook.ema_model.module.weight.item()


@pytest.mark.parametrize(
    ("hook_options", "options", "interval"),
    [
        (None, dict(), 8),
        (None, dict(epochs=30), 8),
        (None, dict(epochs=3), 8),
        (None, dict(epochs=30, image_count=1024), 1),
        (
            None,
            dict(epochs=30, image_count=1024, overrides={"optim_wrapper.accumulative_counts": 4}),
            4,
        ),
        (None, dict(epochs=30, overrides={"custom_hooks.0.interval": 20}), 20),
        ("interval=2", dict(epochs=30), 16),
        ("begin_epoch=155", dict(epochs=30), 8),
        ("begin_iter=50", dict(epochs=30), 8),
        ("begin_iter=50_000", dict(epochs=30, image_count=1024), 1),
    ],
)
def test_configure_schedule_removes_the_initial_weights_from_the_ema(
    tmp_path, hook_options, options, interval
):
    text = f"custom_hooks = [dict(type='EMAHook', {hook_options})]" if hook_options else ""
    cfg, _ = configure_recipe(tmp_path, text, **options)
    assert cfg.custom_hooks[0].get("interval", 1) == interval
    assert measure_initial_weight_fraction(cfg) == pytest.approx(math.exp(-10), rel=0.01)


def test_configure_schedule_keeps_an_explicit_momentum_and_reports_its_effect(tmp_path):
    cfg, lines = configure_recipe(tmp_path, epochs=30, overrides={"custom_hooks.0.momentum": 0.01})
    assert cfg.custom_hooks[0].momentum == 0.01
    assert (
        f"{measure_initial_weight_fraction(cfg):.0%} of the result is its initial weights"
        in lines[-1]
    )


@pytest.mark.parametrize("ema_type", ["mmdet.ExpMomentumEMA", "MomentumAnnealingEMA"])
def test_configure_schedule_counts_gamma_and_begin_iter_in_optimizer_steps(tmp_path, ema_type):
    hook = dict(type="EMAHook", ema_type=ema_type, gamma=10, begin_iter=5)
    [scaled_hook] = configure_recipe(tmp_path, f"custom_hooks = [{hook}]")[0].custom_hooks
    assert (scaled_hook.interval, scaled_hook.gamma, scaled_hook.begin_iter) == (8, 80, 40)


def test_configure_schedule_keeps_switches_inside_a_short_run(tmp_path):
    recipes = [dict(action_epoch=290, loss="a"), dict(action_epoch=300, batch_augments="b")]
    hooks = [
        dict(type="PipelineSwitchHook", switch_epoch=290),
        dict(type="SwitchRecipeHook", schedule=recipes),
    ]
    cfg, _ = configure_recipe(tmp_path, f"custom_hooks = {hooks}", epochs=5)
    assert cfg.custom_hooks[0].switch_epoch == 4
    assert cfg.custom_hooks[1].schedule == [dict(action_epoch=5, loss="a", batch_augments="b")]


def test_configure_schedule_scales_iteration_milestones_with_epochs(tmp_path):
    # The recipe's batch gives 155 steps, so step 62 is at 40% of the run.
    text = "param_scheduler = [dict(type='MultiStepLR', by_epoch=False, milestones=[62])]"
    cfg, _ = configure_recipe(tmp_path, text, epochs=10)
    assert list(compute_lr_factors(cfg, 40)) == pytest.approx([1] * 16 + [0.1] * 24)


def test_configure_schedule_follows_a_new_batch_size_in_a_saved_config(tmp_path):
    cfg, _ = configure_recipe(tmp_path, epochs=31)
    cfg.dump(tmp_path / "saved.py")
    saved = load_config(tmp_path / "saved.py")
    configure_schedule(saved, None, None, 128)
    assert saved.param_scheduler[1].T_max == 2 * cfg.param_scheduler[1].T_max

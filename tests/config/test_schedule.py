"""Schedules, checked against the learning rates that MMEngine's schedulers produce."""

import copy

import numpy as np
import pytest
from mmengine import Config

from mmwin.compat.config_bases import get_config_directory
from mmwin.config import get_shipped_configs, load_config
from mmwin.errors import MissingPackageError
from tests.utils.schedulers import compute_lr_factors
from tests.utils.schedules import configure_schedule

NO_FINE_TUNING = {"fine_tuning": None}  # Use the paper's schedule on any dataset.


def load_and_configure(name, image_count, epochs=None, batch_size=None, options=NO_FINE_TUNING):
    try:
        cfg = load_config(name)
    except MissingPackageError as error:
        pytest.skip(str(error))
    cfg.merge_from_dict(options)
    configure_schedule(cfg, image_count, epochs, batch_size, options)
    return cfg


def test_milestones_keep_their_fraction_of_the_run():
    cfg = load_and_configure(
        "mask_rcnn_swin_t_coco", image_count=80, epochs=3
    )  # 120 iterations for 12 epochs
    lr_factors = compute_lr_factors(cfg, 120)
    assert cfg.train_cfg.max_epochs == 3 and lr_factors[0] == pytest.approx(1e-3)
    np.testing.assert_allclose(lr_factors[11:], [1] * 69 + [0.1] * 30 + [0.01] * 10)


def test_iteration_based_length_follows_epochs():
    cfg = load_and_configure("upernet_swin_t_ade20k", image_count=100, epochs=20, batch_size=4)
    assert cfg.train_cfg.max_iters == 500
    assert cfg.train_cfg.val_interval == cfg.default_hooks.checkpoint.interval == 50
    np.testing.assert_allclose(
        compute_lr_factors(cfg, 500)[5:], np.linspace(1, 0, 500)[5:], atol=1e-6
    )
    assert load_and_configure("upernet_swin_t_ade20k", 100).train_cfg.max_iters == 128 * 50
    assert (
        load_and_configure("upernet_swin_t_ade20k", 20210, batch_size=16).train_cfg.max_iters
        == 160000
    )


def test_cosine_ends_at_minimum_and_ema_is_rescaled():
    cfg = load_and_configure("cls_cswin_t_in1k", image_count=640, epochs=31, batch_size=64)
    lr_factors = compute_lr_factors(cfg, 310)
    assert lr_factors.argmax() in range(18, 22) and lr_factors.max() == pytest.approx(1, abs=0.02)
    np.testing.assert_allclose(lr_factors[300:], 1e-5 / 2e-3, rtol=1e-6)
    assert (1 - cfg.custom_hooks[0].momentum) ** 310 < 1e-4  # the initial weights' coefficient


def test_learning_rate_scales_once_with_effective_batch_size(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    options = NO_FINE_TUNING | {"optim_wrapper.accumulative_counts": 3, "launcher": "pytorch"}
    cfg = load_and_configure("mask_rcnn_swin_t_coco", 800, batch_size=4, options=options)
    assert cfg.optim_wrapper.optimizer.lr == pytest.approx(1e-4 * (4 * 2 * 3) / 16)
    assert cfg.param_scheduler[1].end == 12 * 100
    configure_schedule(cfg, 800, None, None)
    assert cfg.optim_wrapper.optimizer.lr == pytest.approx(1.5e-4)


def test_fine_tuning_sets_learning_rate_schedule_and_length():
    cfg = load_and_configure("mask_rcnn_swin_t_coco", image_count=200, batch_size=8, options={})
    recipe = load_config("mask_rcnn_swin_t_coco").fine_tuning
    assert cfg.optim_wrapper.optimizer.lr == pytest.approx(2 * recipe.lr)  # at 4 times the batch
    assert cfg.train_cfg.max_epochs == 50
    lr_factors = compute_lr_factors(cfg, 1250)
    assert lr_factors[0] == pytest.approx(0.01)
    np.testing.assert_allclose(
        lr_factors[125:], np.cos(np.arange(1125) / 2250 * np.pi) ** 2, atol=1e-6
    )
    for image_count, epochs in [(10, 128), (100_000, 12)]:
        assert (
            load_and_configure(
                "mask_rcnn_swin_t_coco", image_count, options={}
            ).train_cfg.max_epochs
            == epochs
        )


def test_fine_tuning_keeps_explicit_learning_rate_and_schedule(tmp_path):
    (tmp_path / "user.py").write_text(
        '_base_ = "mmwin::swin/mask_rcnn_swin_t_coco.py"\n'
        "optim_wrapper = dict(optimizer=dict(lr=0.008))\n"
        'param_scheduler = [dict(type="MultiStepLR", milestones=[3])]\n'
        "train_cfg = dict(max_epochs=4)\n"
    )
    cfg = load_and_configure(tmp_path / "user.py", image_count=10, options={})
    assert cfg.optim_wrapper.optimizer.lr == 0.008
    assert cfg.param_scheduler == [dict(type="MultiStepLR", milestones=[3])]
    assert cfg.train_cfg.max_epochs == 4


def test_value_equal_to_the_recipe_is_still_explicit(tmp_path):
    (tmp_path / "user.py").write_text(
        '_base_ = "mmwin::swin/mask_rcnn_swin_t_coco.py"\n'
        "optim_wrapper = dict(optimizer=dict(lr=1e-4))\n"
        "train_cfg = dict(max_epochs=12)\n"
    )
    cfg = load_and_configure(tmp_path / "user.py", image_count=160, batch_size=16, options={})
    assert (cfg.optim_wrapper.optimizer.lr, cfg.train_cfg.max_epochs) == (1e-4, 12)


@pytest.mark.parametrize("image_count", [None, 4])
@pytest.mark.parametrize("source", ["file", "option"])
def test_schedule_follows_an_explicit_length(tmp_path, source, image_count):
    (tmp_path / "user.py").write_text(
        '_base_ = "mmwin::swin/upernet_swin_t_ade20k.py"\n'
        + "train_cfg = dict(max_iters=1000)\n" * (source == "file")
    )
    options = {"train_cfg.max_iters": 1000} if source == "option" else {}
    cfg = load_and_configure(tmp_path / "user.py", image_count, options=options)
    lr_factors = compute_lr_factors(cfg, 1000)
    assert cfg.train_cfg.max_iters == 1000 and cfg.train_cfg.val_interval == 100
    assert lr_factors.max() > 0.98 and 0.4 < lr_factors[500] < 0.6 and lr_factors[-1] < 1e-3


@pytest.mark.parametrize(
    ("process_count", "batch_size", "expected_batch_size"),
    [(1, None, 16), (1, 2, 16), (2, 4, 16), (8, None, 16), (16, None, 16), (3, None, 18)],
)
def test_recipe_batch_size_is_kept_for_any_process_count(
    monkeypatch, process_count, batch_size, expected_batch_size
):
    monkeypatch.setenv("WORLD_SIZE", str(process_count))
    detector, segmentor = (
        load_and_configure(name, None, None, batch_size, {"launcher": "pytorch"})
        for name in ("mask_rcnn_swin_t_coco", "upernet_swin_t_ade20k")
    )
    for cfg, learning_rate, warmup_length in [(detector, 1e-4, 500), (segmentor, 6e-5, 1500)]:
        image_count = process_count * cfg.train_dataloader.batch_size
        assert image_count * cfg.optim_wrapper.get("accumulative_counts", 1) == expected_batch_size
        assert cfg.optim_wrapper.optimizer.lr == pytest.approx(
            learning_rate * expected_batch_size / 16
        )
        assert cfg.param_scheduler[0].end == round(warmup_length * 16 / image_count)
    assert segmentor.train_cfg.max_iters == round(160_000 * 16 / image_count)
    assert segmentor.param_scheduler[1].end == segmentor.train_cfg.max_iters
    assert detector.param_scheduler[1].milestones == [8, 11]


@pytest.mark.parametrize(
    "option", [{"auto_scale_lr.enable": True}, {"optim_wrapper.accumulative_counts": 1}]
)
def test_explicit_setting_disables_recipe_batch_size(option):
    cfg = load_and_configure("upernet_swin_t_ade20k", None, options=option)
    assert cfg.optim_wrapper.get("accumulative_counts", 1) == 1
    assert (cfg.optim_wrapper.optimizer.lr, cfg.train_cfg.max_iters) == (6e-5, 160_000)
    assert cfg.auto_scale_lr.base_batch_size == 16


def test_configured_schedule_can_be_rescaled():
    cfg = load_and_configure("mask_rcnn_swin_t_coco", image_count=80, epochs=3)
    configure_schedule(cfg, 160, 6, None)
    np.testing.assert_allclose(
        compute_lr_factors(cfg, 480)[47:], [1] * 273 + [0.1] * 120 + [0.01] * 40
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", get_shipped_configs())
def test_shipped_schedules_approach_their_peak_at_any_length(name):
    shipped: Config = load_config(name)
    for epochs, epoch_length in [(1, 1), (1, 2), (1, 3), (2, 5), (5, 40)]:
        cfg = copy.deepcopy(shipped)
        configure_schedule(cfg, 2 * epoch_length, epochs, 2)
        lr_factors = compute_lr_factors(cfg, epochs * epoch_length)
        assert 0.4 < lr_factors.max() < 1.001 and lr_factors.min() >= -1e-9


@pytest.mark.parametrize(("epochs", "expected_interval"), [(None, 16000), (20, 500)])
def test_intervals_scale_with_the_length_in_their_own_file(tmp_path, epochs, expected_interval):
    (tmp_path / "short.py").write_text(
        '_base_ = "mmwin::swin/upernet_swin_t_ade20k.py"\n'
        "train_cfg = dict(max_iters=32000, val_interval=16000)\n"
    )
    cfg = load_and_configure(tmp_path / "short.py", 100, epochs)  # 50 iterations in an epoch
    assert cfg.train_cfg.val_interval == expected_interval
    assert cfg.default_hooks.checkpoint.interval == cfg.train_cfg.max_iters / 10  # the recipe's


def test_pipeline_switch_keeps_its_fraction_of_the_run():
    pytest.importorskip("mmdet")
    recipe = get_config_directory("mmdet") / "rtmdet/rtmdet_tiny_8xb32-300e_coco.py"
    cfg = load_config(recipe)
    cfg.merge_from_dict(options := {"train_cfg.max_epochs": 30})
    configure_schedule(cfg, 1000, None, 4, options)
    assert cfg.train_cfg.dynamic_intervals == [(28, 1)]
    assert cfg.custom_hooks[1].switch_epoch == 28

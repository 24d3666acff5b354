"""Seeds, early stopping, loggers and monitored metrics, in runs of a linear model."""

import re
import sys
from pathlib import Path

import pytest
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.registry import HOOKS, METRICS

from mmwin.engine import launch, loggers
from mmwin.engine.run_options import apply_run_options
from mmwin.errors import InvalidArgumentError, MissingPackageError, MmwinError
from tests.utils.linear_runs import SquaredErrorMetric, assert_same_state, build_linear_config

SAVE_BEST = {
    "default_hooks.checkpoint.save_best": "linear/error",
    "default_hooks.checkpoint.rule": "less",
}


@METRICS.register_module(force=True)
class ScriptedMetric(SquaredErrorMetric):
    """Returns the next of `errors` for each evaluation of the complete validation set."""

    def __init__(self, errors):
        super().__init__()
        self.errors = iter(errors)

    def compute_metrics(self, results):
        return dict(error=next(self.errors))


@HOOKS.register_module(force=True)
class DerivedMetricHook(Hook):
    def after_val_epoch(self, runner, metrics):
        metrics["derived_loss"] = 2 * metrics["linear/error"]


@HOOKS.register_module(force=True)
class ForbiddenStepHook(Hook):
    def before_train_iter(self, *args, **kwargs):
        pytest.fail("A training step has started.")


def read_log(runner):
    return Path(runner.log_dir, f"{runner.timestamp}.log").read_text("utf-8")


def test_saved_config_reproduces_run_with_random_seed(tmp_path):
    runner = launch.train(
        build_linear_config(tmp_path / "first", randomness=dict(seed=None), log_level="INFO")
    )
    cfg = Config.fromfile(runner.saved_config_path)
    assert f"Seed: {cfg.randomness.seed}\n" in read_log(runner)
    assert "Batch norm: statistics over 2 of the 4 images per step." in read_log(runner)
    cfg.work_dir = str(tmp_path / "second")
    launch.train(cfg)
    assert_same_state(tmp_path / "second", tmp_path / "first")


def test_resumed_run_saves_seed_of_checkpoint(tmp_path):
    cfg = build_linear_config(tmp_path, **{"train_cfg.max_epochs": 1})
    apply_run_options(cfg, seed=77)
    launch.train(cfg)
    runner = launch.train(build_linear_config(tmp_path, randomness=dict(seed=None), resume=True))
    assert Config.fromfile(runner.saved_config_path).randomness.seed == 77


@pytest.mark.parametrize(
    "options",
    [
        dict(seed=-1),
        dict(seed=2**32),
        dict(seed="1"),
        dict(early_stop=0),
        dict(early_stop=True),
        dict(early_stop=2, validate=False),
        dict(logger="aim"),
    ],
)
def test_apply_run_options_rejects_invalid_value(tmp_path, options):
    with pytest.raises(InvalidArgumentError, match=f"`{next(iter(options))}`"):
        apply_run_options(build_linear_config(tmp_path), **options)


def train_with_errors(work_dir, errors, by_epoch=True, **overrides):
    cfg = build_linear_config(work_dir, by_epoch, **SAVE_BEST, **overrides)
    cfg.val_evaluator = dict(type="ScriptedMetric", errors=errors)
    apply_run_options(cfg, early_stop=2)
    return launch.train(cfg)


@pytest.mark.parametrize(
    ("errors", "by_epoch", "iteration_count"),
    [([3, 4, 5, 1], True, 15), ([3, 3, 3, 1], False, 15), ([3, 4, 2.99, 5], True, 20)],
)
def test_early_stop_counts_validations_without_improvement(
    tmp_path, errors, by_epoch, iteration_count
):
    assert train_with_errors(tmp_path, errors, by_epoch).iter == iteration_count


def test_early_stop_keeps_best_score_when_resumed(tmp_path):
    train_with_errors(tmp_path, [1, 2], **{"train_cfg.max_epochs": 2})
    runner = train_with_errors(tmp_path, [5, 4, 3, 2], resume=True, **{"train_cfg.max_epochs": 6})
    assert runner.epoch == 4


@pytest.mark.parametrize(
    ("overrides", "setting"),
    [
        ({"default_hooks.checkpoint.save_best": "loss"}, "save_best"),
        (dict(param_scheduler=[dict(type="ReduceOnPlateauLR")]), "param_scheduler"),
        ({"default_hooks.stop": dict(type="EarlyStoppingHook", monitor="loss")}, "EarlyStopping"),
    ],
)
def test_unknown_monitored_metric_is_reported_before_first_step(tmp_path, overrides, setting):
    cfg = build_linear_config(tmp_path, custom_hooks=[dict(type="ForbiddenStepHook")], **overrides)
    with pytest.raises(MmwinError, match=f"{setting}.* is 'loss'.* only linear/error"):
        launch.train(cfg)


def test_monitored_metric_may_come_from_custom_hook(tmp_path):
    overrides = {"default_hooks.checkpoint.save_best": "derived_loss", "train_cfg.max_epochs": 1}
    hooks = [dict(type="DerivedMetricHook")]
    launch.train(build_linear_config(tmp_path, custom_hooks=hooks, **overrides))
    assert (tmp_path / "best_derived_loss_epoch_1.pth").is_file()


def test_monitored_metric_check_does_not_change_training(tmp_path):
    launch.train(build_linear_config(tmp_path / "checked", **SAVE_BEST))
    launch.train(build_linear_config(tmp_path / "unchecked"))
    assert_same_state(tmp_path / "checked", tmp_path / "unchecked")


@pytest.mark.parametrize("name", loggers.LOGGERS)
def test_missing_logger_package_is_reported(tmp_path, monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(MissingPackageError, match=f"pip install {name}$"):
        apply_run_options(build_linear_config(tmp_path), logger=name)


def test_logger_is_added_once_to_configured_backends(tmp_path, monkeypatch):
    monkeypatch.setattr("mmwin.engine.run_options.require_logger_packages", lambda cfg: None)
    backends = [dict(type="LocalVisBackend"), dict(type="WandbVisBackend", commit=False)]
    cfg = build_linear_config(tmp_path, visualizer=dict(type="Visualizer", vis_backends=backends))
    apply_run_options(cfg, logger=["wandb", "tensorboard"])
    assert cfg.visualizer.vis_backends == [*backends, dict(type="TensorboardVisBackend")]


@pytest.fixture
def train_with_logger(tmp_path, monkeypatch):
    """A function that trains offline with a logger, or skips if its package is not installed."""
    environment = dict(
        WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", MLFLOW_DISABLE_TELEMETRY="true"
    )
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        environment[name] = str(tmp_path / "wandb_state")
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.chdir(tmp_path)

    def train_with_logger(name):
        pytest.importorskip(name)
        cfg = build_linear_config(tmp_path / "run")
        apply_run_options(cfg, logger=name)
        runner = launch.train(cfg)
        return runner, runner.message_hub.get_scalar("val/linear/error").data[0].tolist()

    return train_with_logger


@pytest.mark.slow
def test_tensorboard_logger_records_validation_metric(train_with_logger):
    runner, errors = train_with_logger("tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(Path(runner.log_dir, "vis_data"))).Reload()
    assert [event.value for event in events.Scalars("linear/error")] == pytest.approx(errors)


@pytest.mark.slow
def test_wandb_logger_records_validation_metric(train_with_logger):
    runner, errors = train_with_logger("wandb")
    (path,) = Path(runner.log_dir).glob("vis_data/wandb/offline-run-*/*.wandb")
    assert re.search(b"linear/error", path.read_bytes())
    assert repr(errors[-1]).encode() in path.read_bytes()


@pytest.mark.slow
def test_mlflow_logger_records_validation_metric(train_with_logger, tmp_path):
    pytest.importorskip("alembic")
    _, errors = train_with_logger("mlflow")
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{tmp_path / 'run/mlflow_store/mlflow.db'}")
    (run,) = client.search_runs([client.get_experiment_by_name("mmwin").experiment_id])
    history = client.get_metric_history(run.info.run_id, "linear/error")
    assert run.info.status == "FINISHED"
    assert [metric.value for metric in history] == pytest.approx(errors)

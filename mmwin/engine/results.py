"""What a finished training or test run returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner

from mmwin.engine.hooks.checkpoint_hook import find_last_checkpoint

#: The scalars that MMEngine's timer logs among the validation metrics.
TIMER_KEYS = ("val/time", "val/data_time")


@dataclass(frozen=True)
class TrainingResult:
    """The result of `train_model`.

    Attributes:
        best_checkpoint: The checkpoint with the best validation score, or the last one if the run
            ranks none. None if the run saves no checkpoint.
        last_checkpoint: The checkpoint from which `resume` continues.
        metrics: The validation metrics of `best_checkpoint`. Empty without validation.
        report_path: The plot of the loss and the metrics, or None if the run draws none.
        work_dir: The directory of the logs and checkpoints.
        config: The resolved config.
    """

    best_checkpoint: str | None
    last_checkpoint: str | None
    metrics: dict[str, float]
    report_path: Path | None
    work_dir: Path
    config: Config = field(repr=False)


@dataclass(frozen=True)
class EvaluationResult:
    """The result of `evaluate_model`.

    Attributes:
        checkpoint: The path or URL that was evaluated.
        metrics: The metrics on the test split.
        report_path: The HTML report, or None if the data has no ground truth.
        work_dir: The directory of the logs and the report.
        config: The resolved config.
    """

    checkpoint: str
    metrics: dict[str, Any]
    report_path: Path | None
    work_dir: Path
    config: Config = field(repr=False)


def collect_training_result(runner: Runner) -> TrainingResult:
    """Read the checkpoints and their metrics from a runner that has finished training."""
    message_hub = runner.message_hub
    history = _get_validation_history(runner)
    last_checkpoint = best_checkpoint = find_last_checkpoint(runner.work_dir)
    index = -1  # counts from the end, because a metric may be missing from early validations
    for hook in runner.hooks:
        if isinstance(hook, CheckpointHook) and hook.save_best:
            name = hook.key_indicators[0]
            suffix = f"_{name}" if len(hook.key_indicators) > 1 else ""
            if path := message_hub.get_info(f"best_ckpt{suffix}"):
                best_checkpoint, scores = str(path), history.get(name, [])
                if (best_score := message_hub.get_info(f"best_score{suffix}")) in scores:
                    index = scores.index(best_score) - len(scores)
                break
    return TrainingResult(
        best_checkpoint,
        last_checkpoint,
        {name: values[index] for name, values in history.items() if len(values) >= -index},
        _find_report_path(runner),
        Path(runner.work_dir),
        runner.cfg,
    )


def collect_evaluation_result(
    runner: Runner, checkpoint: str, metrics: dict[str, Any]
) -> EvaluationResult:
    """Combine `metrics` with the outputs of a runner that has finished testing."""
    report_path = _find_report_path(runner)
    return EvaluationResult(checkpoint, metrics, report_path, Path(runner.work_dir), runner.cfg)


def get_last_validation_metrics(runner: Runner) -> dict[str, float]:
    """Return the metrics of the last validation, which are empty if there was none."""
    return {name: values[-1] for name, values in _get_validation_history(runner).items()}


def _get_validation_history(runner: Runner) -> dict[str, list[float]]:
    return {
        key.removeprefix("val/"): [float(value) for value in buffer.data[0]]
        for key, buffer in runner.message_hub.log_scalars.items()
        if key.startswith("val/") and key not in TIMER_KEYS
    }


def _find_report_path(runner: Runner) -> Path | None:
    return next(filter(None, (getattr(hook, "report_path", None) for hook in runner.hooks)), None)

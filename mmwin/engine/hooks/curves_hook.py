"""Plot the loss and the validation metrics at the end of training."""

from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmwin.engine.hooks.checkpoint_hook import WRITE_ERROR_HINT
from mmwin.registry import HOOKS
from mmwin.utils.output_ownership import find_writable_path, write_owned_file

METRIC_HISTORY_KEY = (
    "metrics_by_iteration"  # In the message hub, so that the curves span resumed runs.
)
MAX_POINT_COUNT = 200


@HOOKS.register_module()
class CurvesHook(Hook):
    """Writes curves.png in the work directory."""

    report_path: Path | None = None

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any] | None = None) -> None:
        scalars = {k: float(v) for k, v in (metrics or {}).items() if isinstance(v, Real)}
        history = runner.message_hub.get_info(METRIC_HISTORY_KEY, {})
        runner.message_hub.update_info(METRIC_HISTORY_KEY, {**history, runner.iter: scalars})

    @master_only
    def after_train(self, runner: Runner) -> None:
        from matplotlib.figure import Figure

        history = runner.message_hub.get_info(METRIC_HISTORY_KEY, {})
        panel_count = 2 if history else 1
        figure = Figure(figsize=(6 * panel_count, 4), layout="constrained")
        axes = figure.subplots(1, panel_count, sharex=True, squeeze=False)[0]
        for key, buffer in runner.message_hub.log_scalars.items():
            if key.startswith("train/") and "loss" in key:
                values = buffer.data[0]
                steps = np.linspace(0, runner.iter, len(values) + 1)[1:]
                axes[0].plot(
                    _downsample_curve(steps),
                    _downsample_curve(values),
                    label=key.removeprefix("train/"),
                )
        for name in _select_main_metrics(
            list(dict.fromkeys(k for row in history.values() for k in row))
        ):
            values = [row.get(name, np.nan) for row in history.values()]
            axes[1].plot(list(history), values, marker="o", label=name)
        for axis, title in zip(axes, ("Training loss", "Validation"), strict=False):
            axis.set(title=title, xlabel="iteration")
            axis.grid(alpha=0.3)
            if axis.lines:
                axis.legend(fontsize="small")
        path = find_writable_path(Path(runner.work_dir, "curves.png"), "curves")
        with write_owned_file(path, "curves", WRITE_ERROR_HINT) as partial_path:
            figure.savefig(partial_path, dpi=120)
        self.report_path = path
        runner.logger.info(f"The loss and the metrics are plotted in {path}")


def _downsample_curve(values: np.ndarray) -> list[float]:
    """Average consecutive `values` so that at most `MAX_POINT_COUNT` points remain."""
    window_size = 1 + len(values) // MAX_POINT_COUNT
    return [
        values[start : start + window_size].mean() for start in range(0, len(values), window_size)
    ]


def _select_main_metrics(names: list[str]) -> list[str]:
    """Exclude COCO's metrics by class and by object size, which are -1 for an absent size."""
    detail_suffixes = ("_s", "_m", "_l", "_75", "_precision")
    return [name for name in names if not name.endswith(detail_suffixes)]

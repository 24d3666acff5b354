"""Add the outputs of a test run to its config: the report, visualizations and predictions."""

from pathlib import Path

from mmengine import Config

from mmwin.config.data_paths import resolve_output_directory
from mmwin.engine.metric_outputs import METRIC_OUTPUT
from mmwin.errors import InvalidArgumentError
from mmwin.tasks import get_task
from mmwin.utils.output_ownership import require_writable


def configure_evaluation_outputs(
    cfg: Config, show_dir: str | None = None, out: str | None = None
) -> None:
    """Add the report hook and the requested outputs to `cfg`, in place.

    Args:
        cfg: The config of the test run.
        show_dir: Output directory for a visualization of each prediction.
        out: A `.pkl` file for the predictions, or an output directory if the task predicts images.
    """
    builder_class = get_task(cfg).get_report_builder_class()
    hooks = dict(report=dict(type="mmwin.ReportHook")) | dict(cfg.get("default_hooks") or {})
    if hooks["report"] is None:
        del hooks["report"]  # MMEngine accepts None only for its built-in hooks.
    if show_dir:
        visualization_hook = hooks.get("visualization") or {}
        threshold_options = {
            key: visualization_hook[key] for key in ("score_thr",) if key in visualization_hook
        }
        output_directory = resolve_output_directory(cfg, show_dir, "--show-dir")
        hooks["visualization"] = dict(
            type="mmwin.PicturesHook", out_dir=output_directory, **threshold_options
        )
    if out and out.endswith((".pkl", ".pickle")):
        out = str(Path(out).expanduser())
        require_writable(Path(out), METRIC_OUTPUT, "Choose a different --out.")
        metrics = cfg.test_evaluator
        metrics = metrics if isinstance(metrics, list) else [metrics]
        cfg.test_evaluator = [
            *metrics,
            dict(type=builder_class.dump_metric_type, out_file_path=out),
        ]
    elif out and builder_class.saves_predictions:
        output_directory = resolve_output_directory(cfg, out, "--out")
        if show_dir and output_directory == hooks["visualization"]["out_dir"]:
            raise InvalidArgumentError(
                f"`out` and `show_dir` are both {out}. Give each its own directory."
            )
        hooks["predictions"] = dict(type="mmwin.PredictionImagesHook", out_dir=output_directory)
    elif out:
        raise InvalidArgumentError(
            f"`out` must end in .pkl, got {out}. `mmwin predict` writes JSON and images."
        )
    cfg.default_hooks = hooks

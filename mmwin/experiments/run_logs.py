"""Read the settings, losses and metrics of a training run from MMEngine's log directories."""

import ast
import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from mmwin.config.utils import normalize_config
from mmwin.errors import MmwinError

SCALARS_PATH = "vis_data/scalars.json"
#: The entries of a validation record that are not metrics.
NON_METRIC_KEYS = ("step", "time", "data_time")


class Validation(NamedTuple):
    iteration: int
    """If the run is counted in epochs, that of the last logged loss before the validation."""
    metrics: dict[str, float]


@dataclass
class RunLog:
    """One training run, across all of its resumptions."""

    directory: Path
    settings: dict[str, Any]
    """The values of the resolved config, by dotted key."""
    losses: dict[int, float] = field(default_factory=dict)
    """The smoothed training loss, by iteration."""
    validations: dict[int, Validation] = field(default_factory=dict)
    """Keyed by epoch or by iteration, as the run counts."""
    epoch: int | None = None
    """The last epoch that was started, or None if the run is counted in iterations."""

    def get_curve(self, metric_name: str) -> list[tuple[int, float]]:
        """Return `(iteration, value)` for each validation that has the metric."""
        return [
            (iteration, metrics[metric_name])
            for iteration, metrics in self.validations.values()
            if metric_name in metrics
        ]

    def describe_early_end(self) -> str | None:
        """Return where the log ends, such as "epoch 3 of 12", unless that is the schedule's end."""
        if self.epoch is not None:
            unit, position, length = "epoch", self.epoch, self.settings.get("train_cfg.max_epochs")
            margin = 0
        else:
            iterations = [*self.losses, *(item.iteration for item in self.validations.values())]
            unit, position = "iteration", max(iterations)
            length = self.settings.get("train_cfg.max_iters")
            margin = self.settings.get("default_hooks.logger.interval", 10) - 1
        return (
            f"{unit} {position:,} of {length:,}" if length and position + margin < length else None
        )


def read_run_log(directory: Path) -> RunLog:
    """Read the latest training run in a work directory, or the run of one log directory."""
    if not directory.is_dir():
        raise MmwinError(f"{directory} is not a directory. Give the work directory of a run.")
    paths = [*directory.glob(SCALARS_PATH), *directory.glob(f"*/{SCALARS_PATH}")]
    paths.sort(key=lambda path: [int(part) for part in re.findall(r"\d+", path.parents[1].name)])
    segments: list[tuple[dict[str, Any], Path]] = []
    for path in reversed(paths):
        settings = _read_settings(path.parents[1])
        segments.insert(0, (settings, path))
        if not settings.get("resume"):
            break
    run = RunLog(directory, segments[-1][0] if segments else {})
    for settings, path in segments:
        is_step_epoch = settings.get("default_hooks.logger.log_metric_by_epoch", True)
        _append_records(run, _read_records(path), is_step_epoch)
    if not run.losses and not run.validations:
        raise MmwinError(
            f"{directory} has no training log in TIMESTAMP/{SCALARS_PATH}. Give the work directory "
            "of a training run that has logged a step."
        )
    run.settings["load_from"] = segments[0][0].get("load_from")  # A resumption overwrites it.
    return run


def _read_records(path: Path) -> list[dict[str, float]]:
    """Return the numbers of each line, except of a line that a killed run left incomplete."""
    records = []
    for line in path.read_text("utf-8", errors="replace").splitlines():
        with suppress(json.JSONDecodeError):
            if isinstance(record := json.loads(line), dict) and "step" in record:
                records.append(
                    {
                        re.sub("^(train|val)/", "", key): value
                        for key, value in record.items()
                        if isinstance(value, int | float)
                    }
                )
    return records


def _append_records(run: RunLog, records: list[Any], is_step_epoch: bool) -> None:
    """Add the records of one process, which replace any progress after its checkpoint."""
    if start := next((record["step"] for record in records if "iter" in record), None):
        run.losses = {step: loss for step, loss in run.losses.items() if step < start}
        run.validations = {
            step: item for step, item in run.validations.items() if item.iteration < start
        }
    iteration = max(run.losses, default=0)
    for record in records:
        if "iter" in record:
            iteration, run.epoch = record["step"], record.get("epoch")
            if "loss" in record:
                run.losses[iteration] = record["loss"]
            continue
        metrics = {key: value for key, value in record.items() if key not in NON_METRIC_KEYS}
        # The epoch is always 0 in a loop that counts iterations.
        validation = run.validations.setdefault(
            record["step"] or iteration,
            Validation(iteration if is_step_epoch else record["step"], {}),
        )
        validation.metrics.update(metrics)


def _read_settings(log_directory: Path) -> dict[str, Any]:
    """Read the config that the run saved, without executing it."""
    paths = [*sorted(log_directory.glob("*.py")), *log_directory.glob("vis_data/config.py")]
    if not paths:
        raise MmwinError(f"{log_directory} has no saved config. Copy the whole log directory.")
    try:
        statements = ast.parse(paths[0].read_bytes()).body
    except (SyntaxError, ValueError) as error:
        raise MmwinError(f"Cannot parse {paths[0]}: {error}. Restore that file.") from error
    settings: dict[str, Any] = {}
    for statement in statements:
        if isinstance(statement, ast.Assign):
            settings |= _flatten_node(statement.value, ast.unparse(statement.targets[0]))
    return settings


def _flatten_node(node: ast.expr, path: str) -> dict[str, Any]:
    """Return the leaves under `node` by dotted key. A non-literal stays source code."""
    children: list[tuple[Any, ast.expr]]
    match node:
        case ast.Call(func=ast.Name("dict"), args=[ast.Dict() as argument]):
            return _flatten_node(argument, path)
        case ast.Call(func=ast.Name("dict"), keywords=keywords) if keywords:
            children = [(keyword.arg, keyword.value) for keyword in keywords]
        case ast.Dict(keys=keys, values=values) if keys:
            names = (getattr(key, "value", None) for key in keys)
            children = list(zip(names, values, strict=True))
        case ast.List(elts=items) | ast.Tuple(elts=items) if any(
            isinstance(child, ast.Call | ast.Dict) for child in ast.walk(node)
        ):
            children = list(enumerate(items))
        case _:
            with suppress(ValueError, TypeError):
                return {path: normalize_config(ast.literal_eval(node))}
            return {path: ast.unparse(node)}
    leaves: dict[str, Any] = {}
    for name, child in children:
        if name != "_scope_":
            leaves |= _flatten_node(child, f"{path}.{name}")
    return leaves

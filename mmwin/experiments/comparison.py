"""Group training runs that differ only in their seed, and tabulate their metrics and settings."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mmwin.errors import InvalidArgumentError
from mmwin.experiments.run_logs import RunLog, read_run_log
from mmwin.utils.fileio import INSPECTION_DIRECTORY
from mmwin.utils.tables import Cell, Statistic, Table, select_decimals
from mmwin.zoo.published import EVALUATOR_KEYS

SEED_KEY = "randomness.seed"
#: Keys that cannot change a run's losses or metrics. A top-level pipeline repeats a dataloader's.
IGNORED_KEY_PATTERN = re.compile(
    r"(work_dir|experiment_name|resume|randomness\.seed|score_notes|log_level|visualizer"
    r"|vis_backends|default_hooks\.(checkpoint|curves|logger|visualization)|tta_model|\w+_pipeline"
    r"|test_(cfg|dataloader|evaluator)|\w+_dataloader\.(num_workers|persistent_workers|pin_memory))"
    r"(\.|$)"
)
SEED_SUFFIX_PATTERN = re.compile(r"[-_./ ]*(seed|run|(?<![a-z])s)?[-_=]?\d+$", re.IGNORECASE)
LOWER_IS_BETTER_PATTERN = re.compile(
    r"loss|err|(?<![a-z])(r?mse|mae|abs_rel|sq_rel|silog|lpips|fid|mmr)(?![a-z])", re.IGNORECASE
)
MAIN_METRIC_KEYS = [key for key, _ in EVALUATOR_KEYS.values()]
#: With more differing settings than this, Markdown and LaTeX list them in a second table.
MAX_SETTING_COLUMNS = 4
UNSET_TEXT = "(unset)"


@dataclass
class RunGroup:
    """Runs whose settings are equal except for the seed."""

    name: str
    settings: dict[str, Any]
    runs: list[RunLog]


def load_run_groups(directories: Sequence[Path]) -> list[RunGroup]:
    """Read the runs in `directories`, and group them in the order of their first appearance."""
    unique_directories = {directory.resolve(): directory for directory in directories}
    groups: list[RunGroup] = []
    for run in map(read_run_log, unique_directories.values()):
        settings = _normalize_settings(run.settings)
        if group := next((group for group in groups if group.settings == settings), None):
            group.runs.append(run)
        else:
            groups.append(RunGroup("", settings, [run]))
    _name_groups(groups)
    return groups


def _normalize_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Remove ignored keys and None values, and make the paths in the work directory comparable."""
    work_dir = re.escape(str(settings.get("work_dir")).rstrip("/"))
    # A dataset's manifests have absolute paths, even if `work_dir` is relative.
    pattern = re.compile(rf"^({work_dir}(?=/)|.*(?=[/\\]{INSPECTION_DIRECTORY}[/\\]))")
    return {
        key: pattern.sub("WORK_DIR", value) if isinstance(value, str) else value
        for key, value in settings.items()
        if value is not None and not IGNORED_KEY_PATTERN.match(key)
    }


def _name_groups(groups: list[RunGroup]) -> None:
    """Name each group after its directories, without their seed suffix if that is unambiguous."""
    paths = [[Path(os.path.abspath(run.directory)) for run in group.runs] for group in groups]
    root = os.path.commonpath([path.parent for group_paths in paths for path in group_paths])
    names = [[path.relative_to(root).as_posix() for path in group_paths] for group_paths in paths]
    stems = [{SEED_SUFFIX_PATTERN.sub("", name) for name in group_names} for group_names in names]
    for group, group_names, group_stems in zip(groups, names, stems, strict=True):
        is_unambiguous = (
            len(group_stems) == 1 and all(group_stems) and stems.count(group_stems) == 1
        )
        has_common_stem = len(group_names) > 1 and is_unambiguous
        group.name = ", ".join(group_stems if has_common_stem else group_names)


def select_metrics(groups: Sequence[RunGroup], metrics: Sequence[str] | None = None) -> list[str]:
    """Return the logged names of `metrics`, which may omit a prefix, or else of the main ones."""
    names_by_run = [
        list(dict.fromkeys(name for item in run.validations.values() for name in item.metrics))
        for group in groups
        for run in group.runs
    ]
    selected: list[str] = []
    if not metrics:
        for names in names_by_run:
            selected += [n for n in names if n.rpartition("/")[2] in MAIN_METRIC_KEYS] or names
    logged_names = list(dict.fromkeys(name for names in names_by_run for name in names))
    for metric in metrics or ():
        matches = [name for name in logged_names if f"/{name}".endswith(f"/{metric}")]
        if not matches:
            raise InvalidArgumentError(
                f"`metrics` has {metric!r}, which no run has logged. The runs have: "
                f"{', '.join(logged_names) or 'no validation'}."
            )
        selected += matches
    return list(dict.fromkeys(selected))


def build_comparison_tables(
    groups: Sequence[RunGroup], metric_names: Sequence[str], is_single_table: bool = False
) -> list[Table]:
    """Return a table with a row for each group, and one of the settings if too many differ."""
    settings = {
        key: [str(group.settings.get(key, UNSET_TEXT)) for group in groups]
        for key in _find_differing_keys([group.settings for group in groups])
    }
    names = [group.name for group in groups]
    seeds = [
        ", ".join(str(run.settings.get(SEED_KEY, UNSET_TEXT)) for run in group.runs)
        for group in groups
    ]
    columns: list[tuple[str, Sequence[Cell]]] = [("Run", names), ("Seeds", seeds)]
    tables = []
    if is_single_table or len(settings) <= MAX_SETTING_COLUMNS:
        columns += settings.items()
    else:
        tables.append(Table(["Setting", *names], [[key, *row] for key, row in settings.items()]))
    for name in metric_names:
        curves = [
            [[value for _, value in run.get_curve(name)] for run in group.runs] for group in groups
        ]
        best = [[_find_best(curve, name) for curve in group if curve] for group in curves]
        final = [[curve[-1] for curve in group if curve] for group in curves]
        columns += [(f"{name} best", _summarize(best)), (f"{name} final", _summarize(final))]
    if not metric_names:
        losses = [[run.losses[max(run.losses)] for run in g.runs if run.losses] for g in groups]
        columns.append(("loss final", _summarize(losses)))
    headers, cells = zip(*columns, strict=True)
    return [Table(headers, list(zip(*cells, strict=True))), *tables]


def _find_differing_keys(configs: list[dict[str, Any]]) -> list[str]:
    """Return the keys whose values differ. A module's `type` alone stands for its absence."""
    keys = []
    for key in dict.fromkeys(key for settings in configs for key in settings):
        parts = key.split(".")
        type_keys = {".".join([*parts[:end], "type"]) for end in range(1, len(parts))} - {key}
        required_keys = type_keys & next(settings for settings in configs if key in settings).keys()
        values = [settings.get(key) for settings in configs if required_keys <= settings.keys()]
        if any(value != values[0] for value in values):
            keys.append(key)
    return keys


def describe_incomplete_runs(groups: Sequence[RunGroup]) -> list[str]:
    """Return a line for each run whose final metrics are not those of its whole schedule."""
    runs = [run for group in groups for run in group.runs]
    lines = [
        f"{run.directory}: the log ends at {position}."
        for run in runs
        if (position := run.describe_early_end())
    ]
    if any(run.validations for run in runs):
        lines += [
            f"{run.directory}: no validation is logged, so no metric includes this run."
            for run in runs
            if not run.validations
        ]
    return lines


def _find_best(values: list[float], metric_name: str) -> float:
    select = min if LOWER_IS_BETTER_PATTERN.search(metric_name) else max
    return select((value for value in values if not math.isnan(value)), default=math.nan)


def _summarize(values_by_group: list[list[float]]) -> list[Cell]:
    """Return each group's mean and sample standard deviation, with the same decimals for all."""
    magnitudes = [abs(v) for values in values_by_group for v in values if math.isfinite(v)]
    decimals = min(4, select_decimals(max(magnitudes, default=0), 4))
    with np.errstate(invalid="ignore"):  # PSNR is infinite for identical images.
        return [
            Statistic(
                float(np.mean(values)),
                float(np.std(values, ddof=1)) if len(values) > 1 else None,
                decimals,
            )
            if values
            else ""
            for values in values_by_group
        ]

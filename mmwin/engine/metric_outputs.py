"""Apply `mmwin.utils.output_ownership` to the files that upstream metrics write."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from mmengine import dump
from mmengine.evaluator import BaseMetric, DumpResults
from mmengine.logging import print_log

from mmwin.errors import MmwinError
from mmwin.utils import output_ownership

METRIC_OUTPUT = "metric output"
COCO_SUFFIXES = (".bbox.json", ".segm.json", ".proposal.json", ".panoptic.json", ".gt.json")


def guard_metric_outputs(metric: BaseMetric) -> None:
    """Raise if `metric` would overwrite a user's file, and record the files that it writes."""
    if path := _get_local_path(metric, "out_file_path"):
        output_ownership.require_writable(path, METRIC_OUTPUT, "Change --out, or out_file_path.")
        if type(metric).compute_metrics is DumpResults.compute_metrics:
            metric.compute_metrics = partial(_dump_results, path)
    if prefix := _get_local_path(metric, "outfile_prefix"):
        for suffix in COCO_SUFFIXES:
            path = Path(f"{metric.outfile_prefix}{suffix}")
            output_ownership.require_writable(path, METRIC_OUTPUT, "Change outfile_prefix.")
        if _inherits_from(metric, "CocoMetric", "CocoPanopticMetric"):
            prefix = Path(f"{metric.outfile_prefix}.json")  # The prefix may end in a slash.
            stem = prefix.name.removesuffix(".json")
            _stage_outputs(metric, "compute_metrics", "outfile_prefix", prefix.parent, stem)
    for attribute in ("output_dir", "seg_out_dir"):
        if not (directory := _get_local_path(metric, attribute)):
            continue
        if _inherits_from(metric, "IoUMetric"):
            output_ownership.claim_output_directory(directory, attribute)
            _stage_outputs(metric, "process", attribute, directory, "")
        elif any(path.name != output_ownership.OUTPUT_MARKER for path in directory.glob("*")):
            # Such a metric shares the directory among processes, and may delete all of it.
            raise MmwinError(
                f"{type(metric).__name__} would overwrite or delete the files in {directory}. "
                "Move them, or set output_dir or outfile_prefix to a new path."
            )
        else:
            output_ownership.claim_output_directory(directory, attribute)


def _get_local_path(metric: BaseMetric, attribute: str) -> Path | None:
    value = getattr(metric, attribute, None)
    return Path(value) if isinstance(value, str | Path) and "://" not in str(value) else None


def _inherits_from(metric: BaseMetric, *class_names: str) -> bool:
    """Compare class names, because each upstream library is optional and slow to import."""
    return any(base.__name__ in class_names for base in type(metric).__mro__)


def _dump_results(path: Path, results: list[Any]) -> dict[str, float]:
    with output_ownership.write_owned_file(path, METRIC_OUTPUT) as partial_path:
        dump(results, str(partial_path))
    print_log(f"The predictions are in {path}", "current")
    return {}


def _stage_outputs(
    metric: BaseMetric, method_name: str, attribute: str, directory: Path, stem: str
) -> None:
    """Set `attribute` to a staging directory during each call, then publish the staged files."""
    method: Callable[..., Any] = getattr(metric, method_name)
    configured_value = getattr(metric, attribute)
    print_log(f"{type(metric).__name__} writes its files to {directory}", "current")

    def call_staged(*args: Any, **kwargs: Any) -> Any:
        with output_ownership.stage_files(directory) as staging_directory:
            setattr(metric, attribute, f"{staging_directory}/{stem}")
            try:
                result = method(*args, **kwargs)
            finally:
                setattr(metric, attribute, configured_value)
            for source in [path for path in staging_directory.rglob("*") if path.is_file()]:
                path = directory / source.relative_to(staging_directory)
                output_ownership.publish_file(source, path, METRIC_OUTPUT, f"Change {attribute}.")
        return result

    setattr(metric, method_name, call_staged)

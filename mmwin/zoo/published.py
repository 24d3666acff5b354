"""Find the authors' weights of a shipped config, and compare measured metrics with theirs."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from mmwin.config import find_config, get_shipped_configs, load_config
from mmwin.config.utils import iter_dataset_configs, normalize_config
from mmwin.errors import MmwinError
from mmwin.utils.tables import Table
from mmwin.zoo.catalog import ZooEntry, load_zoo_entries

#: For each metric name in the metafiles: the evaluator's key, and the factor to the paper's unit.
EVALUATOR_KEYS = {
    "box AP": ("bbox_mAP", 100),
    "mask AP": ("segm_mAP", 100),
    "mIoU": ("mIoU", 1),
    "top-1": ("top1", 1),
    "top-5": ("top5", 1),
    "PSNR": ("PSNR", 1),
    "SSIM": ("SSIM", 1),
}
TTA_SUFFIX = "(ms+flip)"
#: The keys of a dataset's config that do not select its samples.
IGNORED_DATASET_KEYS = ("pipeline", "data_root", "backend_args", "test_mode")


def find_zoo_entry(config: str | Path | None) -> ZooEntry | None:
    """Return the entry whose config file is `config`, or None for any other path."""
    path = Path(config or "").resolve()
    entry = load_zoo_entries().get(path.stem)
    return entry if entry and entry.config.resolve() == path else None


def resolve_published_weights(
    checkpoint: str | Path, config: str | Path | Config | None
) -> tuple[str, str | Path | Config | None]:
    """Return `(checkpoint, config)`, with the authors' weights if only a config was given."""
    name = str(checkpoint)
    is_config = name.endswith(".py") or (name in get_shipped_configs() and not Path(name).is_file())
    if not is_config:
        return name, config
    if config is not None:
        raise MmwinError(f"{name} is a config. Give the config first, and then the checkpoint.")
    entry = find_zoo_entry(find_config(name))
    if not entry or not entry.weights:
        raise MmwinError(
            f"{name} is a config with no link to published weights. Give the checkpoint as the "
            "next argument. `mmwin list` shows which configs have weights."
        )
    return entry.weights, entry.config


def format_published_comparison(
    cfg: Config, metrics: Mapping[str, Any], split: str = "test", tta: bool = False
) -> list[str]:
    """Return the lines of a table with each published metric beside the measured one.

    There are none unless `cfg` is a shipped config with its own dataset or its published weights.

    Args:
        cfg: The resolved config of the run.
        metrics: The evaluator's results, by key.
        split: "test", or "val" for the last validation of a training run.
        tta: Whether `metrics` were measured with test-time augmentation.
    """
    entry = find_zoo_entry(cfg.filename)
    if not entry or not entry.results or not cfg.get(f"{split}_dataloader"):
        return []
    shipped_cfg = load_config(entry.config)
    samples = _describe_samples(cfg, split)
    notes = [entry.notes] if entry.notes else []
    if samples != _describe_samples(shipped_cfg, split):
        if split != "test" or not entry.weights or cfg.get("load_from") != entry.weights:
            return []
        notes.append("The measured values are on the data that you gave, which may differ.")
    elif samples != _describe_samples(shipped_cfg, "test"):
        metrics = {}  # The validation split is not the one of the published results.

    dataset, published = next(iter(entry.results.items()))
    measured = _convert_metrics(metrics, published, TTA_SUFFIX if tta else "")
    rows = [
        _format_row(name, published.get(name), measured.get(name))
        for name in dict.fromkeys([*published, *measured])
    ]
    missing_names = published.keys() - measured.keys()
    if split == "val" and any(not name.endswith(TTA_SUFFIX) for name in missing_names):
        notes.append(f"To measure the rest: mmwin test {shlex.quote(entry.name)} CHECKPOINT")
    if not tta and any(name.endswith(TTA_SUFFIX) for name in missing_names):
        notes.append(f"`mmwin test` measures {TTA_SUFFIX} with --tta.")
    measured_label = "Measured" if split == "test" else "Last validation"
    table = Table([dataset, "Published", measured_label, "Difference"], rows)
    return ["", *table.render("markdown").splitlines(), *notes]


def _describe_samples(cfg: Config, split: str) -> list[dict[str, Any]]:
    return [
        normalize_config({k: v for k, v in dataset.items() if k not in IGNORED_DATASET_KEYS})
        for dataset in iter_dataset_configs(cfg[f"{split}_dataloader"]["dataset"])
    ]


def _convert_metrics(
    metrics: Mapping[str, Any], published: Mapping[str, float], suffix: str
) -> dict[str, float]:
    """Return the values of `metrics` that have a counterpart in `published`, in its units."""
    values = {key.rpartition("/")[2]: value for key, value in metrics.items()}
    return {
        name + suffix: factor * float(values[key])
        for name, (key, factor) in EVALUATOR_KEYS.items()
        if key in values and (name in published or name + TTA_SUFFIX in published)
    }


def _format_row(name: str, published: float | None, measured: float | None) -> list[str]:
    decimals = 4 if name.startswith("SSIM") else 2
    row = [name, "" if published is None else str(published), "", ""]
    if measured is not None:
        row[2] = f"{measured:.{decimals}f}"
        if published is not None:
            row[3] = f"{round(measured - published, decimals) + 0.0:+.{decimals}f}"  # never -0.00
    return row

"""Write a manifest of each split's valid samples, and point the dataloaders at it."""

import hashlib
import json
import re
from collections.abc import Callable
from typing import Any

from mmengine import Config

from mmwin.config.changes import ConfigPlan, Priority
from mmwin.config.explicit_keys import Source
from mmwin.config.utils import get_dataset_config, replace_dataset
from mmwin.data.adapters.classes import (
    EXCLUDED_CLASSES_KEY,
)
from mmwin.data.inspection.holdout import (
    VERSION,
    VERSION_KEY,
    get_fingerprints,
    get_trained_fingerprints,
    uses_unbounded_split,
)
from mmwin.data.inspection.summary import DatasetSummary, Sample
from mmwin.errors import MmwinError

#: The arguments that apply to any dataset, so their explicit values carry over to the new one.
GENERIC_ARGUMENTS = ("indices", "filter_cfg", "serialize_data", "lazy_init", "max_refetch")


def get_dataloader_names(cfg: Config, summary: DatasetSummary, split: str) -> list[str]:
    """Return the names of the dataloaders that read `split`.

    Without a test split, the test dataloader reads val.
    """
    names = ["val", "test"] if split == "val" and "test" not in summary.splits else [split]
    return [name for name in names if cfg.get(f"{name}_dataloader")]


def write_manifest(summary: DatasetSummary, split: str, contents: dict[str, Any]) -> str:
    """Write `contents` as JSON to the work directory, and return the file's path."""
    text = json.dumps(contents, separators=(",", ":"), check_circular=False)
    return _write_hashed_file(summary, f"{split}-{{}}.json", text)


def _write_hashed_file(summary: DatasetSummary, name_template: str, text: str) -> str:
    """Write `text` with its hash in the file name, so that an earlier run's file is kept."""
    data = text.encode()
    return str(summary.save_file(name_template.format(hashlib.sha256(data).hexdigest()[:8]), data))


def plan_dataloaders(
    plan: ConfigPlan,
    summary: DatasetSummary,
    split: str,
    ann_file: str,
    metainfo: dict[str, Any],
    **dataset: Any,
) -> None:
    """Point the dataloaders that read `split` at the manifest `ann_file`.

    `dataset` holds further dataset arguments, such as `type`. MMEngine copies the training
    `metainfo` into each checkpoint, with the lines of any file that it names. A later test run
    identifies the training images by those fingerprints.
    """
    if summary.classes:
        metainfo = dict(classes=summary.classes, palette=summary.get_palette(), **metainfo)
    if summary.excluded_classes:
        metainfo = dict(metainfo, **{EXCLUDED_CLASSES_KEY: summary.excluded_classes})
    if split == "train":
        fingerprints = " ".join(
            sorted(
                get_fingerprints(summary.splits[split])
                | get_trained_fingerprints(summary.resumed_meta)
            )
        )
        fingerprint_file = _write_hashed_file(summary, "fingerprints-{}.txt", fingerprints)
        metainfo = dict(
            metainfo, image_size=summary.get_median_size(), fingerprints=fingerprint_file
        )
        if not uses_unbounded_split(summary.resumed_meta):
            metainfo[VERSION_KEY] = VERSION
    dataset |= dict(data_root=str(summary.directory.root), ann_file=ann_file, metainfo=metainfo)
    if template_match := re.search(r"(?<![^'])[^']*\{\{[^']*", repr(dataset)):
        raise MmwinError(
            f"MMEngine would parse {template_match[0]!r} as a template when it reads the config. "
            'Rename that class or directory without "{{".'
        )
    for name in get_dataloader_names(plan.draft, summary, split):
        _replace_dataset(plan, f"{name}_dataloader", dict(dataset, test_mode=name != "train"))


def _replace_dataset(plan: ConfigPlan, dataloader_key: str, dataset: dict[str, Any]) -> None:
    """Replace a dataloader's dataset, and keep the explicit settings that apply to the new one."""
    dataloader, explicit_paths = plan.draft[dataloader_key], plan.explicit_keys.find(dataloader_key)
    old_dataset = get_dataset_config(dataloader)
    explicit_names = {name for path in explicit_paths if "pipeline" not in path for name in path}
    kept_arguments = {
        name: old_dataset[name]
        for name in GENERIC_ARGUMENTS
        if name in explicit_names and name in old_dataset
    }
    old_metainfo = {} if plan.replaces_dataset else old_dataset.get("metainfo") or {}
    metainfo = {key: value for key, value in old_metainfo.items() if key in explicit_names}
    dataset = dict(dataset, **kept_arguments, metainfo=metainfo | dataset["metainfo"])
    replace_dataset(dataloader, **dataset)
    for path in explicit_paths:
        if path[-1] in ("classes", "palette"):  # `dataset` has them, in its own form.
            plan.explicit_keys.discard(path)
    # An option that defines a whole dataset is replaced like a file's. A single path conflicts.
    is_definition = plan.explicit_keys.get_source(f"{dataloader_key}.dataset.type") is Source.OPTION
    priority = Priority.STRUCTURAL if is_definition else Priority.OPTION
    plan.record("the dataset is given by --data", priority, key=dataloader_key)


def plan_manifest_datasets(
    plan: ConfigPlan,
    summary: DatasetSummary,
    build_entry: Callable[[Sample], dict[str, Any]],
    **metainfo: Any,
) -> None:
    """Write each split's manifest, one `build_entry(sample)` per sample, and configure its use."""
    for split, samples in summary.splits.items():
        ann_file = write_manifest(
            summary, split, dict(metainfo={}, data_list=[*map(build_entry, samples)])
        )
        plan_dataloaders(plan, summary, split, ann_file, metainfo, type="mmwin.ListedDataset")

"""Configure a run for a dataset directory."""

import gc
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.registry import DATASETS, DefaultScope

from mmwin.checkpoints import read_checkpoint_metadata
from mmwin.checkpoints.config_diff import plan_checkpoint_settings, resolve_dataset_meta
from mmwin.config.changes import ConfigPlan, Priority, apply_plan
from mmwin.config.class_types import convert_class_types
from mmwin.config.data_paths import get_data_paths
from mmwin.config.explicit_keys import find_explicit_keys
from mmwin.config.schedule import plan_schedule
from mmwin.config.utils import find_by_type, iter_dicts
from mmwin.data.adapters.classes import (
    DATALOADER_KEYS,
    read_class_request,
)
from mmwin.data.adapters.input_size import STRIDE
from mmwin.data.inspection.directory import DatasetDirectory
from mmwin.data.inspection.provenance import read_initial_dataset_meta
from mmwin.data.inspection.report import write_inspection_report
from mmwin.data.inspection.summary import DatasetSummary
from mmwin.errors import InvalidArgumentError, MmwinError, escape_control_characters
from mmwin.tasks import get_task

MAX_IMAGE_SIZE = 16_384
#: The arguments with which a dataset config names its files.
DATASET_PATH_KEYS = {"data_root", "ann_file", "data_prefix"}


def fit_config(
    cfg: Config,
    data: str | Path | None,
    *,
    epochs: int | None = None,
    batch_size: int | None = None,
    image_size: int | None = None,
    training: bool = True,
    overrides: Mapping[str, Any] | None = None,
    resumed: Mapping[str, Any] | None = None,
) -> None:
    """Configure `cfg` in place to train or test on the directory `data`, and print the changes.

    The dataset is only read. The manifests of its valid samples are written to `cfg.work_dir`.

    Args:
        cfg: The config.
        data: The dataset directory. If None, the config keeps its dataset, and only the schedule
            and the image size change.
        epochs: The number of passes over the training data.
        batch_size: The batch size per process.
        image_size: The longer side of the model's input, or the side of its crops, in pixels.
        training: If False, configure for testing, with the classes of the checkpoint
            `cfg.load_from`.
        overrides: The user's `--cfg-options`, already merged into `cfg`. They are explicit
            keys, as are those in the user's config files and those that a program has set.
            If given, the settings that the checkpoint records are left to `launch.evaluate`.
        resumed: The `dataset_meta` of the checkpoint from which training resumes. If None, the
            training images of the initial weights are excluded from the holdout split.
    """
    convert_class_types(cfg)
    plan = ConfigPlan(cfg, find_explicit_keys(cfg, overrides))
    if not training and overrides is None and cfg.filename and cfg.get("load_from"):
        plan_checkpoint_settings(plan, read_checkpoint_metadata(cfg.load_from), test_settings=True)
    plan_data_changes(
        plan,
        data,
        epochs=epochs,
        batch_size=batch_size,
        image_size=image_size,
        training=training,
        resumed=resumed,
    )
    apply_plan(plan)


def plan_data_changes(
    plan: ConfigPlan,
    data: str | Path | None,
    *,
    epochs: int | None = None,
    batch_size: int | None = None,
    image_size: int | None = None,
    training: bool = True,
    resumed: Mapping[str, Any] | None = None,
) -> None:
    """Inspect `data`, and add to `plan` the changes that `fit_config` makes for these arguments."""
    cfg = plan.draft
    if image_size is not None and not STRIDE <= image_size <= MAX_IMAGE_SIZE:
        raise InvalidArgumentError(
            f"`image_size` must be from {STRIDE} to {MAX_IMAGE_SIZE:,}, got {image_size}."
        )
    required_dataloaders = dict(
        train_dataloader=training, test_dataloader=data or image_size or not training
    )
    for dataloader_key, is_required in required_dataloaders.items():
        if is_required and not cfg.get(dataloader_key):
            raise MmwinError(f"{cfg.filename} has no {dataloader_key}. Add one, with a pipeline.")
    if training and not resumed:
        resumed = read_initial_dataset_meta(cfg)
    if data is None and resumed and resumed.get("fingerprints"):
        cfg.inherit_fingerprints = True
        plan.record("the initial weights record their training images", Priority.STRUCTURAL)
    image_count = None
    if data is not None:
        with _pause_garbage_collection():
            image_count = _plan_dataset(plan, Path(data), training, image_size, resumed or {})
    elif image_size:
        get_task(cfg).get_dataset_adapter().set_image_size(cfg, image_size)
        plan.record(f"--image-size {image_size}", Priority.DERIVED)
        plan.messages.append(f"Image size: {image_size}.")
    if training:
        plan_schedule(plan, image_count, epochs, batch_size)
        if data is not None and not _has_initial_weights(cfg):
            plan.messages.append("Weights: random. To fine-tune, train with --pretrained WEIGHTS.")
    elif batch_size is not None:
        cfg.test_dataloader.batch_size = batch_size
        plan.record(f"--batch-size {batch_size}", Priority.OPTION)


def _plan_dataset(
    plan: ConfigPlan,
    data_root: Path,
    training: bool,
    image_size: int | None,
    resumed_meta: Mapping[str, Any],
) -> int:
    """Inspect and plan for a dataset. Return the number of samples per training pass."""
    cfg, task = plan.draft, get_task(plan.draft)
    if not cfg.get("work_dir"):
        raise MmwinError("cfg.work_dir is not set. Set it first: the manifests are written there.")
    directory = DatasetDirectory(data_root.expanduser().resolve())
    configured_paths = _get_explicit_dataset_paths(plan)
    is_configured_dataset = any(path.is_relative_to(directory.root) for path in configured_paths)
    plan.replaces_dataset = bool(configured_paths) and (
        plan.is_resolved or not is_configured_dataset
    )
    trained_meta = None if training else _read_trained_dataset_meta(cfg, task.has_classes)

    adapter = task.get_dataset_adapter()
    summary = DatasetSummary(directory, task, cfg.work_dir, trained_meta, resumed_meta)
    adapter.inspect_dataset(summary, cfg, read_class_request(plan, is_configured_dataset))
    adapter.plan_changes(plan, summary, image_size)

    plan.messages += write_inspection_report(summary, task, adapter.draw_labels)
    cfg.score_notes = [
        escape_control_characters(note).replace("{{", "{ {") for note in summary.score_notes
    ]
    plan.record("these notes are printed with the metrics", Priority.STRUCTURAL)
    return _count_samples_per_pass(cfg, summary) if training else 0


def _get_explicit_dataset_paths(plan: ConfigPlan) -> list[Path]:
    """Return the paths of the dataloaders' datasets, if the user's config has set any."""
    splits = [
        key.removesuffix("_dataloader")
        for key in DATALOADER_KEYS
        if any(DATASET_PATH_KEYS.intersection(path) for path in plan.explicit_keys.find(key))
    ]
    roots = [
        node["data_root"]
        for split in splits
        for node in iter_dicts(plan.draft.get(f"{split}_dataloader"))
        if node.get("data_root")
    ]
    paths = [*roots, *get_data_paths(plan.draft, *splits)]
    return [Path(path).expanduser().resolve() for path in paths]


def _count_samples_per_pass(cfg: Config, summary: DatasetSummary) -> int:
    """Count samples through the dataset wrappers, except `RepeatDataset`, which adds passes."""
    dataloader = cfg.train_dataloader
    if not find_by_type(dataloader, "ClassBalancedDataset", "ConcatDataset"):
        return len(summary.splits["train"]) * _count_repeats(dataloader, "CropsDataset")
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        return max(
            1,
            len(DATASETS.build(dataloader.dataset)) // _count_repeats(dataloader, "RepeatDataset"),
        )


def _count_repeats(dataloader: dict[str, Any], wrapper_type: str) -> int:
    return math.prod(wrapper["times"] for wrapper in find_by_type(dataloader, wrapper_type))


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable the cycle collector, which would repeatedly scan millions of annotation lists."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _read_trained_dataset_meta(cfg: Config, has_classes: bool) -> dict[str, Any]:
    """Return the checkpoint's `dataset_meta`, falling back to the config's metainfo."""
    checkpoint_meta = (
        read_checkpoint_metadata(cfg.load_from).dataset_meta if cfg.get("load_from") else {}
    )
    trained_meta = resolve_dataset_meta(checkpoint_meta, cfg)
    if has_classes and not trained_meta.get("classes"):
        raise MmwinError(
            f"Neither {cfg.get('load_from') or 'a checkpoint'} nor the config names the model's "
            "classes. List them in the config, as test_dataloader.dataset.metainfo.classes."
        )
    return trained_meta


def _has_initial_weights(cfg: Config) -> bool:
    is_pretrained = any(node.get("type") == "Pretrained" for node in iter_dicts(cfg.model))
    return bool(is_pretrained or cfg.get("load_from") or cfg.get("resume"))

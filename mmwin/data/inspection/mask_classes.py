"""Find the class of each value in a dataset's label masks."""

import re
from pathlib import Path
from typing import Any

from mmengine import Config

from mmwin.config.utils import get_dataset_config, get_default_metainfo, iter_dicts
from mmwin.data.inspection.summary import DatasetSummary
from mmwin.data.readers.label_map import (
    BLACK,
    CLASS_TABLE_HINT,
    IGNORE_LABEL,
    LabelMap,
    infer_label_map,
    read_label_map,
)
from mmwin.data.readers.masks import MaskInfo, MaskValue, is_color_coded
from mmwin.data.readers.public_label_maps import find_public_label_map
from mmwin.errors import format_items

INFERRED_NAME_PATTERN = re.compile(r"class_.+|background|foreground")


def resolve_label_map(summary: DatasetSummary, cfg: Config, class_names: list[str]) -> LabelMap:
    """Map each mask value to a class, and set the `class_names` of every sample.

    The user's `class_names` name the values in order, if nothing in the dataset names them.
    """
    masks = [sample.label for sample in summary.get_samples()]
    label_map = read_label_map(summary.directory) or _find_existing_label_map(summary, cfg, masks)
    by_color = is_color_coded(masks) or bool(
        label_map
        and (colors := label_map.get_colors())
        and all(mask.get_values(True) <= colors for mask in masks)
    )
    file_by_value: dict[MaskValue, Path] = {}
    for mask in masks:
        for value in mask.get_values(by_color):
            file_by_value.setdefault(value, mask.file)
    label_map = label_map or _name_values(cfg, class_names, file_by_value)
    if label_map:
        label_map = label_map.resolve_values(file_by_value)
    else:
        label_map = infer_label_map(file_by_value)
        summary.notes.append(f"No file names the classes, so each value is one. {CLASS_TABLE_HINT}")
    for sample in summary.get_samples():
        sample.pixel_counts = label_map.count_pixels(sample.label, by_color)
        sample.class_names = sorted(sample.pixel_counts)
    descriptions = [
        f"{value} = {name}"
        for value, name in label_map.class_by_value.items()
        if value in file_by_value
    ]
    source = summary.directory.get_relative_path(Path(label_map.source))
    summary.notes.append(f"Mask values, from {source}: {format_items(descriptions, 12)}.")
    return label_map


def _find_existing_label_map(
    summary: DatasetSummary, cfg: Config, masks: list[MaskInfo]
) -> LabelMap | None:
    """Return the label map of a public dataset, of the checkpoint, or of the config's dataset."""
    public_label_map = find_public_label_map(masks)
    if public_label_map and (
        summary.trained_meta is None
        or {*public_label_map.get_classes()} <= {*summary.trained_meta["classes"]}
    ):
        return public_label_map
    dataset = get_dataset_config(cfg.test_dataloader)
    dataset_meta = summary.trained_meta
    if (
        dataset_meta is None
        and Path(dataset.get("data_root") or "-").name == summary.directory.root.name
    ):
        dataset_meta = get_default_metainfo(cfg)
    if not dataset_meta or "classes" not in dataset_meta:
        return None
    source = "the config" if summary.is_training else "the model"
    if "mask_legend" in dataset_meta:
        return LabelMap(source, dict(dataset_meta["mask_legend"]))
    return _enumerate_classes(source, dataset_meta, dataset)


def _name_values(
    cfg: Config, class_names: list[str], file_by_value: dict[MaskValue, Path]
) -> LabelMap | None:
    """Return the label map in which `class_names` are the classes of the values, in order."""
    if all(map(INFERRED_NAME_PATTERN.fullmatch, class_names)):
        return None
    if len(file_by_value) == len(class_names) == 2 and min(file_by_value) in (0, BLACK):
        return LabelMap("the config", dict(zip(sorted(file_by_value), class_names, strict=True)))
    # The recipe's `reduce_zero_label` applies only if the values reach the number of classes.
    dataset = get_dataset_config(cfg.test_dataloader) if len(class_names) in file_by_value else {}
    return _enumerate_classes("the config", dict(classes=class_names), dataset)


def _enumerate_classes(
    source: str, dataset_meta: dict[str, Any], dataset: dict[str, Any]
) -> LabelMap:
    reduces_zero_label = dataset_meta.get("reduce_zero_label") or any(
        node.get("reduce_zero_label") for node in iter_dicts(dataset)
    )
    return LabelMap(
        source, dict(enumerate([IGNORE_LABEL] * reduces_zero_label + list(dataset_meta["classes"])))
    )

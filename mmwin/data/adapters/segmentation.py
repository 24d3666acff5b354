"""Configure a segmentor for images with label masks, or with polygons to rasterize."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mmengine import Config

from mmwin.config.changes import ConfigPlan, Priority
from mmwin.config.utils import (
    find_by_type,
    get_dataset_config,
)
from mmwin.data.adapters import input_size
from mmwin.data.adapters.classes import ClassRequest, plan_class_settings, select_classes
from mmwin.data.adapters.manifest import plan_manifest_datasets
from mmwin.data.adapters.metrics import plan_default_metric
from mmwin.data.adapters.pixel_format import inspect_pixel_format, plan_pixel_format
from mmwin.data.inspection.directory import NO_SPLIT
from mmwin.data.inspection.instances import (
    FORMAT_NAMES,
    find_reader,
)
from mmwin.data.inspection.mask_classes import resolve_label_map
from mmwin.data.inspection.pairing import FilePairer, InputTargetFiles
from mmwin.data.inspection.polygon_labels import read_polygon_labels
from mmwin.data.inspection.preview import IGNORE_COLOR
from mmwin.data.inspection.splits import read_splits
from mmwin.data.inspection.summary import DatasetSummary, Sample, track_progress
from mmwin.data.readers.label_map import (
    CLASS_TABLE_HINT,
    IGNORE_LABEL,
)
from mmwin.data.readers.masks import MaskInfo, MaskValue, inspect_mask
from mmwin.data.readers.public_label_maps import remove_redundant_masks
from mmwin.data.transforms.loading import LoadMask
from mmwin.errors import MmwinError, format_items
from mmwin.images import ImageError
from mmwin.utils.process import count_usable_cores
from mmwin.visualization.canvas import Canvas

IGNORE_INDEX = 255
#: A class is lost if its masks have a lower IoU with their downscaled and upscaled copies.
MIN_RESIZE_IOU = 0.8
#: The number of masks on which that IoU is measured.
RESIZE_TEST_MASK_COUNT = 12

set_image_size = input_size.set_image_size


def inspect_dataset(summary: DatasetSummary, cfg: Config, request: ClassRequest) -> None:
    """Read the masks or polygons, and select the classes and the pixel format."""
    pairer = FilePairer(summary)
    files_by_split = pairer.group_by_split(remove_redundant_masks(summary.directory.images))
    files_by_split = {
        split: files
        for split, files in files_by_split.items()
        if files.targets or split != NO_SPLIT
    }
    if any(files.inputs and files.targets for files in files_by_split.values()):
        summary.format = "label masks"
        read_splits(summary, files_by_split, partial(_read_samples, pairer))
        inspect_pixel_format(summary, cfg)
        label_map = resolve_label_map(summary, cfg, request.names if request.is_binding else [])
    elif reader := find_reader(summary):
        summary.notes.clear()
        label_map = read_polygon_labels(reader)
        inspect_pixel_format(summary, cfg)
    else:
        raise summary.directory.create_layout_error(
            "directories named images and masks, with files of the same names, "
            f"or images with polygons in {FORMAT_NAMES}"
        )

    selected_classes = select_classes(summary, request, label_map.get_classes())
    for sample in summary.get_samples() if summary.excluded_classes else ():
        for name in summary.excluded_classes:  # Their pixels are ignored.
            sample.pixel_counts.pop(name, None)
        sample.class_names = [n for n in sample.class_names if n not in summary.excluded_classes]
    summary.set_classes(selected_classes or label_map.get_classes())
    if not 2 <= len(summary.classes) <= IGNORE_INDEX:
        raise MmwinError(
            f"{summary.directory.root}: the masks have the classes "
            f"{format_items(summary.classes)}. "
            f"Segmentation needs from 2 to {IGNORE_INDEX}, counting the background."
        )
    if unknown_classes := sorted(summary.get_class_names() - set(summary.classes)):
        raise MmwinError(
            f"{label_map.source} has classes that the model lacks: "
            f"{format_items(unknown_classes)}. "
            f"Use the model's names ({format_items(summary.classes, 8)}), "
            f"or the name {IGNORE_LABEL}."
        )
    present_classes = {name for sample in summary.get_main_samples() for name in sample.class_names}
    if len(present_classes) < 2 and (summary.is_training or summary.classes[0] in present_classes):
        raise MmwinError(
            f"{summary.directory.root}: every mask holds only {format_items(present_classes)}, "
            "or is ignored. Export the masks again with their labels, or check their values. "
            f"{CLASS_TABLE_HINT}"
        )
    summary.class_by_mask_value = label_map.class_by_value
    summary.colors = {
        name: tuple(bytes.fromhex(value[1:]))
        for value, name in label_map.class_by_value.items()
        if isinstance(value, str)
    }


def draw_labels(summary: DatasetSummary, sample: Sample, canvas: Canvas) -> None:
    colors = summary.get_palette()
    canvas.draw_label_map(
        _load_labels(summary, sample), colors + [IGNORE_COLOR] * (256 - len(colors))
    )
    class_colors = zip(summary.classes, colors, strict=True)
    canvas.draw_legend(
        [(name, color) for name, color in class_colors if name in sample.class_names]
    )


def _read_samples(pairer: FilePairer, split: str, files: InputTargetFiles) -> list[Sample] | None:
    if not files.targets:
        return None
    summary, samples, constant_masks = pairer.summary, [], []
    pairs = pairer.pair_split(split, files, "mask")
    with ThreadPoolExecutor(min(8, count_usable_cores())) as pool:  # Decoding releases the GIL.
        masks = pool.map(_try_inspect_mask, [file for _, file in pairs])
        for (image, file), mask in track_progress(zip(pairs, masks, strict=True), len(pairs)):
            if isinstance(mask, ImageError):
                summary.drop(split, file, mask.reason)
            elif info := summary.probe_image(split, image):
                if len(mask.entries) == 1 and mask.size != info.size:
                    constant_masks.append(summary.directory.get_relative_path(file))
                else:
                    info.check_label_size(mask.size, image, file)
                samples.append(Sample(image, info, label=mask))
    if constant_masks:
        summary.notes.append(
            f"Constant masks, resized to their images' size: {format_items(constant_masks)}."
        )
    return samples


def _try_inspect_mask(file: Path) -> MaskInfo | ImageError:
    try:
        return inspect_mask(file)
    except ImageError as error:
        return error


def _get_index_by_mask_value(summary: DatasetSummary) -> list[tuple[MaskValue, int]]:
    class_indices = {name: index for index, name in enumerate(summary.classes)}
    return [
        (value, class_indices.get(name, IGNORE_INDEX))
        for value, name in summary.class_by_mask_value.items()
    ]


def plan_changes(plan: ConfigPlan, summary: DatasetSummary, image_size: int | None) -> None:
    """Plan the classes, input size, metrics and dataloaders."""
    cfg, class_indices = plan.draft, {name: index for index, name in enumerate(summary.classes)}
    classes = _get_index_by_mask_value(summary)
    plan_pixel_format(plan, summary)
    plan_class_settings(plan, summary)
    input_size.plan_input_size(
        plan,
        summary,
        image_size,
        0,
        partial(_downscaling_loses_class, summary),
        partial(_enable_crop_training, cfg),
    )
    transforms = get_dataset_config(cfg.test_dataloader)["pipeline"]
    if not find_by_type(transforms, "LoadAnnotations", "LoadMask"):
        transforms.insert(max(len(transforms) - 1, 1), dict(type="LoadAnnotations"))
    for transform in find_by_type(cfg, "LoadAnnotations", "LoadMask"):
        transform.clear()
        transform.update(type="mmwin.LoadMask", classes=classes)
    plan.record("it maps the mask values to the classes", Priority.STRUCTURAL)
    for evaluator_key in ("val_evaluator", "test_evaluator"):
        if cfg.get(evaluator_key) and not find_by_type(cfg[evaluator_key], "IoUMetric"):
            plan_default_metric(plan, evaluator_key, dict(type="IoUMetric", iou_metrics=["mIoU"]))

    def build_entry(sample: Sample) -> dict[str, Any]:
        cat_ids = [class_indices[name] for name in sample.class_names]
        return dict(
            img_path=str(sample.image), cat_ids=cat_ids, **_build_mask_source(sample, classes[0][0])
        )

    plan_manifest_datasets(
        plan, summary, build_entry, mask_legend=list(summary.class_by_mask_value.items())
    )


def _build_mask_source(sample: Sample, example_value: MaskValue) -> dict[str, Any]:
    """Return the manifest fields from which `LoadMask` builds the labels of `sample`.

    The type of `example_value` tells whether mask values are colors or integers.
    """
    if not isinstance(sample.label, MaskInfo):
        return dict(size=sample.info.size, ground=0, regions=sample.label)
    if sample.label.size != sample.info.size:
        [fill_value] = sample.label.get_values(by_color=isinstance(example_value, str))
        return dict(size=sample.info.size, ground=fill_value)
    return dict(seg_map_path=str(sample.label.file))


def _load_labels(summary: DatasetSummary, sample: Sample) -> np.ndarray:
    classes = _get_index_by_mask_value(summary)
    return LoadMask(classes)(_build_mask_source(sample, classes[0][0]))["gt_seg_map"]


def _downscaling_loses_class(summary: DatasetSummary, scale: float) -> bool:
    """Return whether downscaling by `scale` loses a class, such as a thin road."""
    intersection, union = np.zeros((2, 256))
    for sample in summary.select_subset(RESIZE_TEST_MASK_COUNT):
        labels = _load_labels(summary, sample)
        size = [max(1, round(side * scale)) for side in sample.info.size]
        downscaled = cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)
        restored = cv2.resize(downscaled, sample.info.size, interpolation=cv2.INTER_NEAREST_EXACT)
        matching_counts = _compute_histogram(labels, (labels == restored).view(np.uint8))
        intersection += matching_counts
        union += _compute_histogram(labels) + _compute_histogram(restored) - matching_counts
    is_present = union[:IGNORE_INDEX] > 1000  # Ignore classes with very few pixels.
    return bool((intersection < MIN_RESIZE_IOU * union)[:IGNORE_INDEX][is_present].any())


def _compute_histogram(labels: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    return cv2.calcHist([labels], [0], mask, [256], [0, 256]).ravel()


def _enable_crop_training(cfg: Config, crop_size: int) -> None:
    crop = next(iter(find_by_type(cfg.train_dataloader, "RandomCrop")), {})
    input_size.replace_resize_with_crop(
        cfg, crop_size=(crop_size, crop_size), cat_max_ratio=crop.get("cat_max_ratio", 1)
    )
    for preprocessor in find_by_type(cfg.model, "SegDataPreProcessor"):
        preprocessor["size"] = (crop_size, crop_size)

"""Configure a detector for images with boxes and optional instance masks."""

import math
from functools import partial
from typing import Any

import numpy as np
from mmengine import Config

from mmwin.config.changes import ConfigPlan, Priority
from mmwin.config.utils import (
    find_by_type,
    get_dataset_config,
    get_default_metainfo,
    iter_dicts,
)
from mmwin.data.adapters import input_size, query_count
from mmwin.data.adapters.classes import ClassRequest, plan_class_settings, select_classes
from mmwin.data.adapters.ignored_regions import plan_assigners
from mmwin.data.adapters.manifest import get_dataloader_names, plan_dataloaders, write_manifest
from mmwin.data.adapters.metrics import plan_default_metric, remove_dataset_metrics
from mmwin.data.adapters.pixel_format import inspect_pixel_format, plan_pixel_format
from mmwin.data.inspection.instances import (
    BOX_ONLY_CONFIG,
    FORMAT_NAMES,
    IGNORE_REGION_NAME,
    find_reader,
    read_instances,
)
from mmwin.data.inspection.preview import IGNORE_COLOR
from mmwin.data.inspection.summary import DatasetSummary, Sample
from mmwin.data.readers.annotations import decode_mask_patch
from mmwin.errors import MmwinError, format_items
from mmwin.visualization.canvas import Canvas

#: Images are upscaled until their small objects measure `TARGET_OBJECT_SIZE` pixels. If resizing
#: would take those objects below `MIN_OBJECT_SIZE`, the images are cropped instead.
TARGET_OBJECT_SIZE, MIN_OBJECT_SIZE = 24, 12
#: The size percentiles that define small and large objects.
SMALL_OBJECT_PERCENTILE, LARGE_OBJECT_PERCENTILE = 10, 90
COCO_MAX_DETECTIONS = 100
COCO_FILTER_CFG = dict(filter_empty_gt=True, min_size=32)
MAX_DRAWN_MASKS = 100
CROWDED_IMAGES_REASON = f"an image has more than {COCO_MAX_DETECTIONS} objects"

set_image_size = input_size.set_image_size


def inspect_dataset(summary: DatasetSummary, cfg: Config, request: ClassRequest) -> None:
    """Read the annotations, and select the classes and the pixel format."""
    loading_transforms = find_by_type(cfg, "LoadAnnotations", "LoadPanopticAnnotations")
    if any(transform.get("with_seg") for transform in loading_transforms) and summary.is_training:
        raise MmwinError(
            f"{cfg.filename} sets with_seg=True for semantic masks, which --data does not supply. "
            f"Use mask_rcnn_swin_t_coco or {BOX_ONLY_CONFIG}, or set the dataset in the config."
        )
    if not (reader := find_reader(summary)):
        raise summary.directory.create_layout_error(f"images with annotations in {FORMAT_NAMES}")
    declared_classes = read_instances(reader, _uses_masks(cfg))
    inspect_pixel_format(summary, cfg)
    classes = select_classes(summary, request, declared_classes)
    _remove_excluded_objects(summary)
    summary.set_classes(classes or _get_dataset_classes(summary, cfg, request))


def plan_changes(plan: ConfigPlan, summary: DatasetSummary, image_size: int | None) -> None:
    """Plan the classes, input size, dataloaders and evaluators."""
    cfg = plan.draft
    if summary.is_training:
        _apply_filter_cfg(plan, summary)
    plan_pixel_format(plan, summary)
    plan_class_settings(plan, summary)
    _plan_input_size(plan, summary, image_size)
    max_detections = _plan_detection_limits(plan, summary)
    query_count.plan_query_count(plan, summary)
    if summary.is_training:
        plan_assigners(plan, summary)

    has_rle_masks = any(
        isinstance(annotation.get("segmentation"), dict)
        for sample in summary.get_samples()
        for annotation in sample.label.annotations
        if not annotation["iscrowd"] or not input_size.get_tile_size(cfg)
    )
    for transform in find_by_type(cfg, "LoadAnnotations"):
        if has_rle_masks:  # Otherwise MMDetection ignores them.
            transform["poly2mask"] = True
        elif input_size.get_tile_size(cfg):  # Each mask would be as large as the whole image.
            transform["poly2mask"] = False
    if has_rle_masks:
        plan.record("some masks are run-length encoded", Priority.STRUCTURAL)
    else:
        plan.record("polygons take less memory than masks of a whole large image")
    for split, samples in summary.splits.items():
        ann_file = write_manifest(summary, split, _build_coco_annotations(summary, split, samples))
        plan_dataloaders(
            plan, summary, split, ann_file, {}, type="CocoDataset", data_prefix=dict(img="")
        )
        for name in get_dataloader_names(cfg, summary, split) if split != "train" else ():
            _plan_evaluator(plan, f"{name}_evaluator", ann_file, max_detections)


def draw_labels(summary: DatasetSummary, sample: Sample, canvas: Canvas) -> None:
    colors = dict(zip(summary.classes, summary.get_palette(), strict=True))
    for index, annotation in enumerate(sample.label.annotations):
        color = (
            IGNORE_COLOR if annotation["iscrowd"] else colors.get(annotation["name"], IGNORE_COLOR)
        )
        x, y, width, height = annotation["bbox"]
        if "segmentation" in annotation and index < MAX_DRAWN_MASKS:
            left, top, mask = decode_mask_patch(annotation["segmentation"], sample.info.size)
            canvas.draw_mask(mask, color, (left, top))
        canvas.draw_box(
            (x, y, x + width, y + height), annotation["name"], color, annotation["iscrowd"]
        )


def _uses_masks(cfg: Config) -> bool:
    loading_transforms = find_by_type(cfg, "LoadAnnotations", "LoadPanopticAnnotations")
    metrics = find_by_type(cfg.get("test_evaluator"), "CocoMetric")
    return any(transform.get("with_mask") for transform in loading_transforms) or any(
        "segm" in metric.get("metric", "") for metric in metrics
    )


def _plan_evaluator(plan: ConfigPlan, key: str, ann_file: str, max_detections: int) -> None:
    cfg = plan.draft
    if not find_by_type(cfg.get(key), "CocoMetric"):
        iou_types = ["bbox", "segm"] if _uses_masks(cfg) else ["bbox"]
        plan_default_metric(plan, key, dict(type="mmwin.CocoMetric", metric=iou_types))
    elif isinstance(cfg[key], list):
        remove_dataset_metrics(plan, key, "CocoMetric")
    for metric in find_by_type(cfg[key], "CocoMetric"):
        metric["type"] = "mmwin.CocoMetric"
    plan.record("it computes the same metrics faster", Priority.STRUCTURAL)
    for metric in find_by_type(cfg[key], "CocoMetric"):
        metric["ann_file"] = ann_file
    plan.record("the dataset is given by --data", Priority.OPTION)
    for metric in find_by_type(cfg[key], "CocoMetric"):
        if max_detections > metric.get("max_detections", COCO_MAX_DETECTIONS):
            metric["max_detections"] = max_detections
    plan.record(CROWDED_IMAGES_REASON, _get_limit_priority(plan))


def _get_limit_priority(plan: ConfigPlan) -> Priority:
    """Return the priority of a detection limit. A resolved config's was computed, not chosen."""
    return Priority.DERIVED if plan.is_resolved else Priority.DEFAULT


def _apply_filter_cfg(plan: ConfigPlan, summary: DatasetSummary) -> None:
    """Apply an explicit `filter_cfg` here, so that the skipped samples are reported."""
    filter_cfg = get_dataset_config(plan.draft.train_dataloader).get("filter_cfg") or {}
    is_explicit = any("filter_cfg" in path for path in plan.explicit_keys.find("train_dataloader"))
    if filter_cfg == COCO_FILTER_CFG and not is_explicit:
        return
    kept_samples = []
    for sample in summary.splits["train"]:
        if filter_cfg.get("filter_empty_gt") and not sample.class_names:
            summary.drop("train", sample.image, "it has no object (filter_cfg.filter_empty_gt)")
        elif min(sample.info.size) < filter_cfg.get("min_size", 0):
            summary.drop("train", sample.image, "it is too small (filter_cfg.min_size)")
        else:
            kept_samples.append(sample)
    if not kept_samples:
        summary.check_invalid_fraction("train", kept_samples)
    summary.splits["train"] = kept_samples


def _remove_excluded_objects(summary: DatasetSummary) -> None:
    excluded_classes = set(summary.excluded_classes)
    for sample in summary.get_samples() if excluded_classes else ():
        annotations = sample.label.annotations
        annotations[:] = [item for item in annotations if item["name"] not in excluded_classes]
        sample.class_names = [name for name in sample.class_names if name not in excluded_classes]


def _get_dataset_classes(summary: DatasetSummary, cfg: Config, request: ClassRequest) -> list[str]:
    """Return the categories in use, in the training file's order."""
    if not summary.is_training:
        return []
    declared_classes = summary.declared_classes
    default_classes = list(get_default_metainfo(cfg).get("classes") or [])
    if set(declared_classes) == set(default_classes):
        return default_classes  # The config's dataset: keep its checkpoints' class indices.
    if len(declared_classes) in request.counts and IGNORE_REGION_NAME not in declared_classes:
        return declared_classes  # `num_classes` counts the categories without an object too.
    used_classes = summary.get_class_names()
    if unused_classes := [
        name for name in declared_classes if name not in used_classes and name != IGNORE_REGION_NAME
    ]:
        summary.notes.append(
            f"Skipped categories without an object: {format_items(unused_classes, 8)}."
        )
    return [name for name in declared_classes if name in used_classes]


def _plan_input_size(plan: ConfigPlan, summary: DatasetSummary, image_size: int | None) -> None:
    cfg = plan.draft
    width, height, box_width, box_height = np.array(
        [
            (*sample.info.size, *annotation["bbox"][2:])
            for sample in summary.get_main_samples()
            for annotation in sample.label.annotations
            if not annotation["iscrowd"]
        ]
    ).T
    object_sizes, longer_sides = np.sqrt(box_width * box_height), np.maximum(width, height)
    small_size = np.percentile(object_sizes / longer_sides, SMALL_OBJECT_PERCENTILE) * max(
        summary.get_median_size()
    )
    large_size = np.percentile(np.maximum(box_width, box_height), LARGE_OBJECT_PERCENTILE)

    def loses_objects(scale: float) -> bool:
        """Return whether `scale` loses the small objects, while the large ones fit in a crop."""
        return bool(
            small_size * scale < MIN_OBJECT_SIZE
            and large_size < min(summary.get_median_size()) * scale
        )

    def enable_crops(crop_size: int) -> None:
        input_size.replace_resize_with_crop(
            cfg, crop_size=(crop_size, crop_size), allow_negative_crop=True
        )

    input_size.plan_input_size(
        plan,
        summary,
        image_size,
        max(
            max(summary.get_median_size()) * TARGET_OBJECT_SIZE / small_size,
            query_count.compute_min_longer_side(cfg, summary),
        ),
        loses_objects,
        enable_crops,
    )
    shapes, inverse = np.unique(width + 1j * height, return_inverse=True)
    scales = [
        *map(
            partial(input_size.compute_input_scale, cfg), zip(shapes.real, shapes.imag, strict=True)
        )
    ]
    lower_size, median_size, upper_size = np.percentile(
        object_sizes * np.take(scales, inverse),
        [SMALL_OBJECT_PERCENTILE, 50, LARGE_OBJECT_PERCENTILE],
    )
    summary.notes.append(
        f"Objects at that size: {median_size:.0f} pixels across, "
        f"and {lower_size:.0f} to {upper_size:.0f} for "
        f"the middle {LARGE_OBJECT_PERCENTILE - SMALL_OBJECT_PERCENTILE}%."
    )


def _plan_detection_limits(plan: ConfigPlan, summary: DatasetSummary) -> int:
    """Raise the model's limits above the largest object count. Return the limit per image."""
    max_object_count = max(len(sample.class_names) for sample in summary.get_samples())
    if max_object_count <= COCO_MAX_DETECTIONS:
        return COCO_MAX_DETECTIONS
    max_detections = limit_per_forward = 100 * math.ceil(1.5 * max_object_count / 100)
    if tile_size := input_size.get_tile_size(plan.draft):  # The limits apply per tile.
        max_objects_per_tile = max(
            _estimate_max_objects_per_tile(sample, tile_size) for sample in summary.get_samples()
        )
        limit_per_forward = math.ceil(1.5 * max_objects_per_tile)
    model = plan.draft.model
    for limits in iter_dicts([model.get("train_cfg"), model.get("test_cfg")]):
        is_proposal = "nms_pre" in limits and "score_thr" not in limits
        required = dict(
            nms_pre=5 * limit_per_forward,
            max_per_img=limit_per_forward * (5 if is_proposal else 1),
            max_per_image=limit_per_forward,  # Mask2Former's name
        )
        limits.update(
            {key: max(limits[key], required[key]) for key in required.keys() & limits.keys()}
        )
    if plan.record(CROWDED_IMAGES_REASON, _get_limit_priority(plan)):
        outcome = f"so up to {max_detections:,} detections per image are kept and evaluated"
    else:
        outcome = "which may exceed the detection limits that you have set"
    summary.notes.append(f"An image has {max_object_count:,} objects, {outcome}.")
    return max_detections


def _estimate_max_objects_per_tile(sample: Sample, tile_size: int) -> int:
    """Return an upper bound, from a grid of half-tile cells: a tile overlaps at most 3 x 3."""
    if len(sample.class_names) <= COCO_MAX_DETECTIONS:
        return len(sample.class_names)
    boxes = np.array([annotation["bbox"] for annotation in sample.label.annotations])
    cells = ((boxes[:, :2] + boxes[:, 2:] / 2) // (tile_size / 2)).clip(0).astype(int)
    counts = np.zeros(cells.max(0) + 3, int)
    np.add.at(counts, tuple(cells.T), 1)
    return int(np.lib.stride_tricks.sliding_window_view(counts, (3, 3)).sum((2, 3)).max())


def _build_coco_annotations(
    summary: DatasetSummary, split: str, samples: list[Sample]
) -> dict[str, Any]:
    """Return COCO annotations with every field set, where category n is class index n - 1."""
    category_ids = {name: category_id for category_id, name in enumerate(summary.classes, 1)}
    has_integer_ids = all(type(sample.label.id) is int for sample in samples)
    images = []
    annotations: list[dict[str, Any]] = []
    for index, sample in enumerate(samples, 1):
        image_id = sample.label.id if has_integer_ids else index
        width, height = sample.info.size
        images.append(dict(id=image_id, file_name=str(sample.image), width=width, height=height))
        for annotation in sample.label.annotations:
            name = annotation["name"]
            # Assigners do not read an ignored region's class, so in training any class is valid.
            fallback_id = 1 if split == "train" and annotation["iscrowd"] else None
            for category_id in (
                category_ids.values()
                if name == IGNORE_REGION_NAME
                else [category_ids.get(name, fallback_id)]
            ):
                if category_id:
                    id_fields = dict(
                        id=len(annotations) + 1, image_id=image_id, category_id=category_id
                    )
                    annotations.append(annotation | id_fields)
                else:
                    reason = f"the model has no class {name!r}"
                    summary.drop(summary.source_splits[split], sample.image, reason, "objects")
        sample.class_names = [name for name in sample.class_names if name in category_ids]
    if ignored_count := sum(
        annotation["iscrowd"] for sample in samples for annotation in sample.label.annotations
    ):
        summary.notes.append(
            f"Crowd, difficult or ignored regions in {split}, "
            f"excluded from losses and metrics: {ignored_count:,}."
        )
    categories = [dict(id=category_id, name=name) for name, category_id in category_ids.items()]
    return dict(info={}, images=images, annotations=annotations, categories=categories)

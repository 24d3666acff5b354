"""Read and validate the boxes and polygons of a dataset, in any supported format."""

from pathlib import Path
from typing import Any, NamedTuple

from mmwin.data.inspection.splits import read_splits
from mmwin.data.inspection.summary import MAX_INVALID_FRACTION, DatasetSummary, Sample
from mmwin.data.readers import READERS, AnnotationReader, ImageAnnotations
from mmwin.data.readers.annotations import (
    Annotation,
    InvalidAnnotationError,
    MaskSizeError,
    has_mask,
    is_ignored,
    merge_groups,
    normalize_annotation,
    parse_float,
    scale_to_pixels,
)
from mmwin.data.readers.base import VideoFrame
from mmwin.errors import MmwinError, format_items

BOX_ONLY_CONFIG = "faster_rcnn_swin_t_coco"
FORMAT_NAMES = (
    ", ".join(reader_class.name for reader_class in READERS[:-1]) + f" or {READERS[-1].name}"
)
# LabelMe's class name for a region that is excluded from training and evaluation.
IGNORE_REGION_NAME = "__ignore__"
#: The class of the pixels that no polygon covers, and LabelMe's reserved name for it.
BACKGROUND, LABELME_BACKGROUND = "background", "_background_"


class InstanceLabels(NamedTuple):
    """An image's id in the annotation file, and its annotations, each with a class `name`."""

    id: Any
    annotations: list[Annotation]
    frame: VideoFrame | None = None


def find_reader(summary: DatasetSummary) -> AnnotationReader | None:
    """Return a reader for the first of `READERS` whose format is present, or None."""
    readers = (reader_class(summary) for reader_class in READERS)
    return next((reader for reader in readers if reader.is_present()), None)


def read_instances(
    reader: AnnotationReader, with_masks: bool, is_semantic: bool = False
) -> list[str]:
    """Fill `reader.summary.splits`. Return the declared classes, followed by any others.

    Args:
        reader: The reader of the dataset's format.
        with_masks: Whether each object must have a mask.
        is_semantic: Whether the shapes are drawn into one label mask. Then each keeps its `layer`,
            and groups are not merged.
    """
    summary = reader.summary
    summary.format = reader.name
    read_splits(
        summary,
        reader.find_splits(),
        lambda *arguments: _read_split(reader, with_masks, is_semantic, *arguments),
    )
    if summary.is_training:
        _note_unannotated_images(summary)
    undeclared_classes = summary.get_class_names().difference(reader.declared_classes)
    sorted_classes = sorted(
        undeclared_classes, key=lambda name: (len(name) * name.startswith("class_"), name)
    )
    return list(dict.fromkeys([*reader.declared_classes, *sorted_classes]))


def _read_split(
    reader: AnnotationReader, with_masks: bool, is_semantic: bool, split: str, files: Any
) -> list[Sample] | None:
    if (split_annotations := reader.read_split(split, files)) is None:
        return None
    summary, samples = reader.summary, []
    maskless_sources: list[Path] = []  # The annotation file of each object without a mask.
    has_annotations = False
    for image_annotations in split_annotations:
        has_annotations |= bool(image_annotations.objects)
        if isinstance(image_annotations.image, str):
            summary.drop(split, image_annotations.image, "the image file is missing")
        elif info := summary.probe_image(split, image_annotations.image):
            if all(
                declared_size := tuple(parse_float(side or 0) for side in image_annotations.size)
            ):
                info.check_label_size(
                    (declared_size[0], declared_size[1]),
                    image_annotations.image,
                    image_annotations.source,
                )
            annotations = _normalize_objects(
                summary, split, image_annotations, info.size, with_masks, is_semantic
            )
            class_names = [
                annotation["name"] for annotation in annotations if not annotation["iscrowd"]
            ]
            samples.append(
                Sample(
                    image_annotations.image,
                    info,
                    class_names,
                    InstanceLabels(image_annotations.id, annotations, image_annotations.frame),
                )
            )
            if with_masks:
                maskless_sources += [
                    image_annotations.source
                    for raw in image_annotations.objects
                    if "bbox" in raw
                    and not (has_mask(raw) or is_ignored(raw))
                    and raw.get("name") != IGNORE_REGION_NAME
                ]
    if split == "test" and not has_annotations:
        return None
    object_count = len(maskless_sources) + sum(len(sample.label.annotations) for sample in samples)
    if len(maskless_sources) > MAX_INVALID_FRACTION * object_count:
        raise MmwinError(
            f"{maskless_sources[0]}: {len(maskless_sources):,} of the {split} split's "
            f"{object_count:,} objects have no mask, "
            f"but this config requires masks. For boxes only, use {BOX_ONLY_CONFIG}."
        )
    if isinstance(files, Path):
        _reject_xyxy_boxes(samples, files)
    return samples


def _normalize_objects(
    summary: DatasetSummary,
    split: str,
    image_annotations: ImageAnnotations,
    size: tuple[int, int],
    with_masks: bool,
    is_semantic: bool,
) -> list[Annotation]:
    def drop_object(raw: Annotation, reason: str, unit: str) -> None:
        summary.drop(
            split,
            f"{raw['id']} in {summary.directory.get_relative_path(image_annotations.source)}",
            reason,
            unit,
        )

    annotations = []
    objects = (
        [scale_to_pixels(raw, size) for raw in image_annotations.objects]
        if image_annotations.relative
        else image_annotations.objects
    )
    for raw in map(_convert_to_region, objects) if is_semantic else merge_groups(objects, size):
        if raw.get("name") == LABELME_BACKGROUND:
            raw = raw | dict(skip_reason=f"{LABELME_BACKGROUND} is not an object")
        if raw.get("name") == IGNORE_REGION_NAME:
            raw = raw | dict(iscrowd=1, difficult=0)
        if "skip_reason" in raw or raw.get("name") == "":
            drop_object(raw, raw.get("skip_reason", "it has no class"), "shapes")
            continue
        try:
            annotation = normalize_annotation(raw, size, with_masks) | dict(name=raw["name"])
        except InvalidAnnotationError as error:
            drop_object(raw, str(error), "objects")
        except MaskSizeError as error:
            raise MmwinError(
                f"{image_annotations.source}: the mask of {raw['id']} has {error}. "
                "Export the masks at the size of the images."
            ) from None
        else:
            if is_semantic:
                annotation["layer"] = raw.get("layer", 0)
            annotations.append(annotation)
    return annotations


def _convert_to_region(raw: Annotation) -> Annotation:
    """Return a shape as semantic segmentation uses it."""
    if raw.get("name") == LABELME_BACKGROUND:
        raw = raw | dict(name=BACKGROUND)
    if "stroke" in raw:
        raw = raw | dict(segmentation=raw["stroke"])
        del raw["skip_reason"]
    return raw


def _note_unannotated_images(summary: DatasetSummary) -> None:
    used_images = {sample.image for sample in summary.get_samples()}
    dropped_names = {name for names in summary.dropped.values() for name in names}
    names = (
        summary.directory.get_relative_path(file)
        for file in summary.directory.images
        if file not in used_images
    )
    if unannotated_names := [name for name in names if name not in dropped_names]:
        summary.notes.append(
            f"Images without annotations in any split, skipped: {format_items(unannotated_names)}."
        )


def _reject_xyxy_boxes(samples: list[Sample], source: Path) -> None:
    """Raise if many boxes exceed the image as [x, y, w, h], but all fit as [x1, y1, x2, y2]."""
    out_of_bounds, box_count = [], 0
    for sample in samples:
        width, height = sample.info.size
        for annotation in sample.label.annotations:
            x1, y1, x2, y2 = annotation["bbox"]
            if not (x1 < x2 <= width + 1 and y1 < y2 <= height + 1):
                return
            box_count += 1
            if x1 + x2 > width + 2 or y1 + y2 > height + 2:
                out_of_bounds.append((annotation["bbox"], sample.image.name))
    if len(out_of_bounds) > max(2, box_count / 10):
        raise MmwinError(
            "{}: the bbox {} exceeds the bounds of {}, as do many others. They seem to be corners; "
            "write them as [x, y, width, height].".format(source, *out_of_bounds[0])
        )

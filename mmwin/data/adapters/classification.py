"""Configure a classifier for one directory per class, or for images labeled in a CSV file."""

import math
import re
from functools import partial
from typing import Any

from mmengine import Config

from mmwin.config.changes import ConfigPlan, Priority
from mmwin.config.utils import find_by_type, get_dataset_config
from mmwin.data.adapters.classes import ClassRequest, plan_class_settings, select_classes
from mmwin.data.adapters.input_size import STRIDE, skip_elongated_images
from mmwin.data.adapters.manifest import plan_manifest_datasets
from mmwin.data.adapters.pixel_format import inspect_pixel_format, plan_pixel_format
from mmwin.data.inspection.splits import read_splits
from mmwin.data.inspection.summary import DatasetSummary, Sample, track_progress
from mmwin.data.readers.class_directories import LabeledImages, read_class_directories
from mmwin.data.readers.class_table import read_class_tables
from mmwin.errors import InvalidArgumentError, MmwinError, format_items
from mmwin.visualization.canvas import Canvas

WORDNET_ID_PATTERN = re.compile(r"n\d{8}")
#: The argument that sets the output size of each transform type.
SIZE_KEYS = {
    **dict.fromkeys(
        ["RandomResizedCrop", "EfficientNetRandomCrop", "ResizeEdge", "Resize"], "scale"
    ),
    **dict.fromkeys(["CenterCrop", "EfficientNetCenterCrop", "RandomCrop"], "crop_size"),
}
#: The input sizes of the published recipes. Any other was chosen by the user, and is kept.
RECIPE_IMAGE_SIZES = (224, 384)
#: Smaller images are upscaled to this size, at which a backbone's last stage has 4 x 4 tokens.
MIN_IMAGE_SIZE = 128
MAX_ASPECT_RATIO = 200
CLASS_DIRECTORIES_FORMAT = "class folders"


def inspect_dataset(summary: DatasetSummary, cfg: Config, request: ClassRequest) -> None:
    """Read the labeled images, and select the classes and the pixel format."""
    files_by_split = read_class_directories(summary.directory)
    has_class_directories = (
        len({name for files in files_by_split.values() for _, name in files} - {None}) > 1
    )
    if tables := read_class_tables(summary, requires_class_heading=has_class_directories):
        summary.format, files_by_split = "classes in CSV or lists", tables
    else:
        summary.format = CLASS_DIRECTORIES_FORMAT
    if not any(name for files in files_by_split.values() for _, name in files):
        raise summary.directory.create_layout_error(
            "a directory of images for each class, such as train/cat/1.jpg, "
            "or a CSV file with the columns image and label"
        )
    if unlabeled_count := len(
        {*summary.directory.images}
        - {image for files in files_by_split.values() for image, _ in files}
    ):
        summary.notes.append(f"Skipped images without a class: {unlabeled_count:,}.")
    read_splits(summary, files_by_split, partial(_read_samples, summary))
    inspect_pixel_format(summary, cfg)
    skip_elongated_images(summary, MAX_ASPECT_RATIO)
    _set_classes(summary, request)


def plan_changes(plan: ConfigPlan, summary: DatasetSummary, image_size: int | None) -> None:
    """Plan the classes, input size, metrics and dataloaders."""
    cfg, class_count = plan.draft, len(summary.classes)
    plan_pixel_format(plan, summary)
    _plan_input_size(plan, summary, image_size)
    plan_class_settings(plan, summary)
    for metric in find_by_type([cfg.get("val_evaluator"), cfg.get("test_evaluator")], "Accuracy"):
        if not isinstance(metric.get("topk", 1), int):
            metric["topk"] = [k for k in metric["topk"] if k < class_count] or [1]
    plan.record(f"top-k accuracy needs more than k classes, of {class_count}", Priority.DATA)
    class_indices = {name: index for index, name in enumerate(summary.classes)}
    plan_manifest_datasets(
        plan,
        summary,
        lambda sample: dict(
            img_path=str(sample.image), gt_label=class_indices[sample.class_names[0]]
        ),
    )


def draw_labels(summary: DatasetSummary, sample: Sample, canvas: Canvas) -> None:
    [name] = sample.class_names
    canvas.draw_legend([(name, summary.get_palette()[summary.classes.index(name)])])


def set_image_size(cfg: Config, image_size: int) -> None:
    """Scale every size in the pipelines so that the model's input is `image_size` square."""
    if not (old_size := _get_input_size(cfg)):
        raise InvalidArgumentError(
            "`image_size` requires a pipeline that resizes or crops. Add a Resize transform."
        )

    def scale_size(size: Any) -> Any:
        return (
            round(size * image_size / old_size)
            if isinstance(size, int)
            else tuple(map(scale_size, size))
        )

    transforms = {
        id(transform): (transform, key)
        for type_name, key in SIZE_KEYS.items()
        for transform in find_by_type(cfg, type_name)
    }
    for transform, key in transforms.values():
        transform[key] = transform.get(key) and scale_size(transform[key])


def _get_input_size(cfg: Config) -> int | None:
    transforms = get_dataset_config(cfg.test_dataloader)["pipeline"]
    sizes = [
        transform.get(key)
        for transform in transforms
        for type_name, key in SIZE_KEYS.items()
        if find_by_type(transform, type_name)
    ]
    return next(
        (size if isinstance(size, int) else max(size) for size in reversed(sizes) if size), None
    )


def _plan_input_size(plan: ConfigPlan, summary: DatasetSummary, image_size: int | None) -> None:
    cfg = plan.draft
    if image_size:
        set_image_size(cfg, image_size)
        plan.record(f"--image-size {image_size}", Priority.DERIVED)
    elif summary.can_select_image_size():
        sufficient_size = max(
            STRIDE * math.ceil(min(summary.get_median_size()) / STRIDE), MIN_IMAGE_SIZE
        )
        if (recipe_size := _get_input_size(cfg)) in RECIPE_IMAGE_SIZES and sufficient_size < (
            recipe_size or 0
        ):
            set_image_size(cfg, sufficient_size)
            plan.record("the images are smaller than the recipe's", is_atomic=True)
    if image_size := _get_input_size(cfg):
        summary.notes.append(f"Model input: {image_size} x {image_size}. --image-size N sets it.")


def _set_classes(summary: DatasetSummary, request: ClassRequest) -> None:
    class_names, trained_meta = sorted(summary.get_class_names()), summary.trained_meta
    if summary.format != CLASS_DIRECTORIES_FORMAT and all(map(str.isdecimal, class_names)):
        class_names.sort(key=int)
    if (
        trained_meta
        and len(class_names) == len(trained_meta["classes"])
        and all(map(WORDNET_ID_PATTERN.fullmatch, class_names))
    ):
        trained_meta["classes"] = class_names  # ImageNet numbers its classes in sorted ID order.
    selected_classes = select_classes(summary, request, class_names)
    excluded_classes = set(summary.excluded_classes)
    for samples in summary.splits.values():
        samples[:] = [sample for sample in samples if sample.class_names[0] not in excluded_classes]
    summary.set_classes(selected_classes or class_names)
    if len(summary.classes) < 2:
        raise summary.directory.create_layout_error("training images of at least two classes")
    if unknown_classes := sorted(summary.get_class_names() - set(summary.classes)):
        raise MmwinError(
            f"{summary.directory.root}: the model lacks the classes "
            f"{format_items(unknown_classes)}; it has only {format_items(summary.classes, 8)}. "
            "Classes are matched by name, so rename or remove these."
        )


def _read_samples(summary: DatasetSummary, split: str, files: LabeledImages) -> list[Sample] | None:
    if not any(name for _, name in files):
        return None
    samples = []
    for file, name in track_progress(files):
        if name is None:
            summary.drop(split, file, "it has no class")
        elif info := summary.probe_image(split, file):
            samples.append(Sample(file, info, [name]))
    return samples

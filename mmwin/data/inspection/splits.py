"""Assign samples to the train, val and test splits."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from mmwin.data.inspection.directory import NO_SPLIT
from mmwin.data.inspection.holdout import (
    get_fingerprints,
    get_source_image_name,
    get_trained_fingerprints,
    select_unseen_samples,
    split_holdout,
)
from mmwin.data.inspection.summary import DatasetSummary, Sample
from mmwin.errors import format_items

Files = TypeVar("Files")


def read_splits(
    summary: DatasetSummary,
    files_by_split: Mapping[str, Files],
    read_samples: Callable[[str, Files], list[Sample] | None],
) -> None:
    """Fill `summary.splits`: "train", "val" and optionally "test", or only "test" when testing.

    Args:
        summary: The inspection to update.
        files_by_split: The files of each split on disk.
        read_samples: Takes a split's name and files, and returns its samples, or None if it has no
            labels.
    """
    directory, files_by_split = summary.directory, dict(files_by_split)
    if NO_SPLIT in files_by_split and "train" in files_by_split:
        if len(files_by_split) == 2:
            raise directory.create_layout_error(
                "its other labeled files in a split named val or test"
            )
        summary.notes.append("Labeled files outside the train, val and test splits are skipped.")
    elif NO_SPLIT in files_by_split:
        files_by_split["train"] = files_by_split[NO_SPLIT]

    for split in filter(files_by_split.__contains__, ["test", "val", "train"]):
        samples = read_samples(split, files_by_split[split])
        if samples is None and split == "test":
            summary.notes.append("The test split has no labels and is skipped.")
            continue
        if samples is None:
            raise directory.create_layout_error(f"labels for the images of the {split} split")
        summary.check_invalid_fraction(split, samples)
        if summary.trained_meta is not None:
            summary.splits["test"] = _select_test_samples(
                summary, split, samples, summary.trained_meta
            )
            summary.source_splits["test"] = split
            return
        summary.splits[split], summary.source_splits[split] = samples, split
    if summary.trained_meta is not None:
        raise directory.create_layout_error("labeled images to test on")
    if "train" not in summary.splits:
        raise directory.create_layout_error("a labeled split named train, or no splits at all")
    _select_validation_split(summary)


def _select_validation_split(summary: DatasetSummary) -> None:
    """Set the val split. It selects the best checkpoint, so it must not contain test images."""
    splits = summary.splits
    test_fingerprints = get_fingerprints(splits.get("test", [])) - get_fingerprints(splits["train"])
    val_samples = splits.get("val", [])
    splits["val"] = [
        sample for sample in val_samples if sample.info.fingerprint not in test_fingerprints
    ]
    if overlap_count := len(val_samples) - len(splits["val"]):
        summary.notes.append(
            f"Removed from val, as they are also in test: {overlap_count:,} images."
        )
    if not splits["val"]:
        image_count = len(splits["train"])
        splits["train"], splits["val"] = split_holdout(summary, splits["train"])
        summary.notes.append(
            f"There is no val split: {len(splits['val']):,} of the {image_count:,} images in train "
            "are held out for validation."
        )
        summary.source_splits["val"] = "train"
    if not (splits["train"] and splits["val"]):
        raise summary.directory.create_layout_error(
            "enough distinct images for a train and a val split"
        )
    summary.splits = {name: splits[name] for name in ["train", "val", "test"] if name in splits}
    trained_fingerprints = get_fingerprints(splits["train"]) | get_trained_fingerprints(
        summary.resumed_meta
    )
    for split in list(summary.splits)[1:]:
        _note_overlap(summary, split, splits[split], trained_fingerprints)


def _select_test_samples(
    summary: DatasetSummary, split: str, samples: list[Sample], trained_meta: dict[str, Any]
) -> list[Sample]:
    trained_fingerprints = get_trained_fingerprints(trained_meta)
    if split != "train":
        summary.notes.append(f"Testing on the {split} split.")
    elif unseen_samples := select_unseen_samples(
        summary, samples, trained_fingerprints, trained_meta
    ):
        summary.notes.append(
            f"The model was trained on {len(samples) - len(unseen_samples):,} of these images: "
            f"testing on the other {len(unseen_samples):,}."
        )
        samples = unseen_samples
    else:
        summary.notes.append("There is no val or test split: testing on every image.")
    _note_overlap(summary, split, samples, trained_fingerprints)
    return samples


def _note_overlap(
    summary: DatasetSummary, split: str, samples: list[Sample], trained_fingerprints: set[str]
) -> None:
    """Warn about the `samples` that are exact or augmented copies of training images."""
    directory = summary.directory
    source_names = {
        get_source_image_name(file)
        for file in directory.images
        if directory.get_split(file) == "train"
    } - {""}
    duplicates, augmented_copies = [], []
    for sample in samples:
        if sample.info.fingerprint in trained_fingerprints:
            duplicates.append(directory.get_relative_path(sample.image))
        elif (
            get_source_image_name(sample.image) in source_names
            and directory.get_split(sample.image) != "train"
        ):
            augmented_copies.append(directory.get_relative_path(sample.image))
    names_by_description = {
        "training images too": duplicates,
        "named as augmented training images": augmented_copies,
    }
    for description, names in names_by_description.items():
        if names:
            summary.score_notes.append(
                f"{len(names):,} of the {len(samples):,} {split} images are {description}, "
                f"which inflates the metrics: {format_items(names)}."
            )

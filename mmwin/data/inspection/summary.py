"""The result of a dataset inspection: the valid samples, the dropped ones, and the classes."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from tqdm import tqdm

from mmwin.data.inspection.directory import DatasetDirectory, normalize_unicode
from mmwin.data.inspection.image_header import ImageInfo, probe_image
from mmwin.errors import MmwinError, format_items
from mmwin.images import ImageError, PixelFormat
from mmwin.tasks import Task
from mmwin.utils.fileio import INSPECTION_DIRECTORY
from mmwin.utils.output_ownership import find_writable_path, write_owned_file
from mmwin.visualization.palette import Color

Item = TypeVar("Item")
# The largest fraction of a split's images or objects that may be invalid. More indicates a
# systematic error, not a few bad files.
MAX_INVALID_FRACTION = 0.2


@dataclass
class Sample:
    """One image of a split, with its labels."""

    image: Path
    info: ImageInfo
    #: The class of each object, of each mask region, or of the image.
    class_names: list[str] = field(default_factory=list)
    #: The task-specific label: the instances, the mask, or the path of the target image.
    label: Any = None
    #: In semantic segmentation, the number of pixels of each class.
    pixel_counts: dict[str, int] = field(default_factory=dict)


@dataclass
class DatasetSummary:
    """The inputs and the results of one inspection. It has no access to the config."""

    directory: DatasetDirectory
    task: Task
    #: The run's work directory, in which `save_file` writes.
    work_dir: str | Path
    #: When testing, the checkpoint's `dataset_meta`; None when training.
    trained_meta: dict[str, Any] | None
    #: The `dataset_meta` of the checkpoint from which training resumes or, in a new run, the
    #: training fingerprints of the initial weights.
    resumed_meta: Mapping[str, Any] = field(default_factory=dict)

    format: str = ""
    splits: dict[str, list[Sample]] = field(default_factory=dict)
    #: For each split in use, the split on disk that it was read from.
    source_splits: dict[str, str] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    #: The dataset's own classes, and those of them that the model does not learn.
    declared_classes: list[str] = field(default_factory=list)
    excluded_classes: list[str] = field(default_factory=list)
    #: In semantic segmentation, the class name of each mask value or color.
    class_by_mask_value: dict[Any, str] = field(default_factory=dict)
    #: How the images are loaded, or None if the config has a custom loader.
    pixel_format: PixelFormat | None = None
    #: The user's color of each class, which takes precedence over the masks' `colors`.
    palette: list[Color] = field(default_factory=list)
    colors: dict[str, Color] = field(default_factory=dict)
    #: The names of the dropped items, by (split on disk, unit such as "images" or "objects",
    #: reason).
    dropped: dict[tuple[str, str, str], list[str]] = field(
        default_factory=lambda: defaultdict(list)
    )
    notes: list[str] = field(default_factory=list)
    #: Warnings that are needed to interpret the metrics, and are printed with them.
    score_notes: list[str] = field(default_factory=list)

    @property
    def is_training(self) -> bool:
        return self.trained_meta is None

    def get_samples(self) -> list[Sample]:
        return [sample for samples in self.splits.values() for sample in samples]

    def get_main_samples(self) -> list[Sample]:
        """Return the samples that determine the input size: the train split, or the test split."""
        return self.splits["train" if self.is_training else "test"]

    def select_subset(self, count: int) -> list[Sample]:
        """Return up to `count` main samples, selected by fingerprint regardless of their paths."""
        return sorted(self.get_main_samples(), key=lambda sample: sample.info.fingerprint)[:count]

    def get_median_size(self) -> tuple[int, int]:
        """Return the width and height of the main sample whose area is the median."""
        sizes = np.array([sample.info.size for sample in self.get_main_samples()])
        width, height = sizes[np.lexsort([sizes[:, 0], sizes.prod(1)])[len(sizes) // 2]].tolist()
        return width, height

    def can_select_image_size(self) -> bool:
        """Return whether the input size may be derived from the data.

        A run that mmwin 0.1 started keeps the config's size.
        """
        return self.is_training and "training_digests" not in self.resumed_meta

    def drop(self, split: str, name: Path | str, reason: str, unit: str = "images") -> None:
        """Record that the image, object or file `name` is excluded from `split`."""
        name = self.directory.get_relative_path(name) if isinstance(name, Path) else name
        self.dropped[split, unit, reason].append(name)

    def drop_samples(self, get_drop_reason: Callable[[Sample], str | None]) -> None:
        """Drop each sample for which `get_drop_reason` returns a reason."""
        for split, samples in self.splits.items():
            reasons = [*map(get_drop_reason, samples)]
            if any(reasons):
                self.splits[split] = []
                for sample, reason in zip(samples, reasons, strict=True):
                    if reason:
                        self.drop(split, sample.image, reason)
                    else:
                        self.splits[split].append(sample)
                self.check_invalid_fraction(split, self.splits[split], set(reasons))

    def probe_image(self, split: str, image: Path) -> ImageInfo | None:
        """Return the `ImageInfo` of `image`, or drop an unreadable image and return None."""
        try:
            return probe_image(image)
        except ImageError as error:
            self.drop(split, image, error.reason)
            return None

    def check_invalid_fraction(
        self, split: str, samples: list[Sample], reasons: set[str | None] | None = None
    ) -> None:
        """Raise if more than `MAX_INVALID_FRACTION` of the images or objects were dropped.

        Args:
            split: The name of the split on disk.
            samples: The split's remaining samples.
            reasons: Count only the items dropped for these reasons. None counts all.
        """
        valid_counts = {
            "images": len(samples),
            "objects": sum(len(sample.class_names) for sample in samples),
        }
        for unit, valid_count in valid_counts.items():
            names_by_reason = {
                reason: names
                for (*split_and_unit, reason), names in self.dropped.items()
                if split_and_unit == [split, unit] and (reasons is None or reason in reasons)
            }
            invalid_count = sum(map(len, names_by_reason.values()))
            if invalid_count > MAX_INVALID_FRACTION * (invalid_count + valid_count):
                causes = format_items(
                    [
                        f"{reason} ({format_items(names)})"
                        for reason, names in names_by_reason.items()
                    ],
                    5,
                )
                raise MmwinError(
                    f"{self.directory.root}: {invalid_count} of the {split} split's "
                    f"{invalid_count + valid_count} {unit} are invalid, above the limit of "
                    f"{MAX_INVALID_FRACTION:.0%}: {causes}. Fix or remove them."
                )

    def get_class_names(self, split: str | None = None) -> set[str]:
        """Return the classes that occur in `split` or, by default, in any split."""
        samples = self.splits[split] if split else self.get_samples()
        return {name for sample in samples for name in sample.class_names}

    def set_classes(self, dataset_classes: list[str]) -> None:
        """Set `classes` to `dataset_classes` when training, and to the model's when testing."""
        if self.trained_meta is None:
            self.classes, trained_classes, evaluated_split = (
                dataset_classes,
                self.get_class_names("train"),
                "val",
            )
        else:
            self.classes = [normalize_unicode(name) for name in self.trained_meta["classes"]]
            trained_classes, evaluated_split = set(self.classes), "test"
        for split in self.splits:
            if not self.get_class_names(split):
                raise MmwinError(
                    f"{self.directory.root}: nothing is labeled in the {split} split. Export the "
                    "dataset again, with its annotations."
                )
        evaluated_classes = self.get_class_names(evaluated_split)
        if not evaluated_classes & trained_classes:
            raise MmwinError(
                f"{self.directory.root}: the classes of the {evaluated_split} split "
                f"({format_items(sorted(evaluated_classes))}) include none of the model's "
                f"training classes ({format_items(sorted(trained_classes))}). Classes are matched "
                "by name, so use the same names."
            )
        class_by_casefold = {name.casefold(): name for name in trained_classes}
        for name in evaluated_classes - trained_classes:
            if trained_name := class_by_casefold.get(name.casefold()):
                raise MmwinError(
                    f"{self.directory.root}: the {evaluated_split} split has the class {name!r}, "
                    "but the model "
                    f"learns {trained_name!r}. Classes are matched by name, so use the same case."
                )
        spelling_counts = Counter(map(_normalize_spelling, self.classes))
        if similar_classes := [
            name for name in self.classes if spelling_counts[_normalize_spelling(name)] > 1
        ]:
            self.notes.append(
                f"Similar names, treated as separate classes: {format_items(similar_classes, 8)}."
            )
        if untrained_classes := [name for name in self.classes if name not in trained_classes]:
            self.notes.append(
                f"Classes without a training example: {format_items(untrained_classes, 8)}."
            )

    def get_palette(self) -> list[Color]:
        """Return the color of each class, consistent with the other commands."""
        mask_colors = [self.colors[name] for name in self.classes if name in self.colors]
        dataset_meta = self.trained_meta or dict(classes=self.classes, palette=mask_colors)
        return self.palette or self.task.get_classes(dataset_meta).get_colors(len(self.classes))

    def save_file(self, name: str, contents: bytes) -> Path:
        """Write a file into the work directory atomically, as other processes may be reading it."""
        path = Path(self.work_dir, INSPECTION_DIRECTORY, name).expanduser().absolute()
        if not (path.is_file() and path.read_bytes() == contents):
            path = find_writable_path(path, "inspection")
        with write_owned_file(path, "inspection", "Choose another --work-dir.") as temporary_path:
            temporary_path.write_bytes(contents)
        return path


def _normalize_spelling(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def track_progress(items: Iterable[Item], total: int | None = None) -> Iterable[Item]:
    """Iterate over `items`, with a progress bar on a terminal after 2 seconds."""
    return tqdm(items, "Inspecting", total, leave=False, unit=" images", delay=2, disable=None)

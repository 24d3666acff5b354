"""Bound the size of a validation split that was selected by hash."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from mmwin.data.inspection.summary import Sample

#: A split between these fractions of the images is not adjusted, which keeps it stable.
MIN_FRACTION, MAX_FRACTION = 0.15, 0.25
#: The limit for one class. It is higher, because small classes vary more.
MAX_CLASS_FRACTION = 0.4


class ValidationSet:
    """The keys of the held-out groups. A group's images are never in both splits.

    Args:
        groups: The samples of each key, in ascending order of the key's hash.
        fixed_samples: Additional samples that are always held out.
        samples: All samples of both splits.
    """

    def __init__(
        self, groups: Mapping[str, list[Sample]], fixed_samples: list[Sample], samples: list[Sample]
    ) -> None:
        self.groups = groups
        self.keys: set[str] = set()
        self.image_count, self.class_counts = len(fixed_samples), count_classes(fixed_samples)
        self.class_totals = count_classes(samples)
        self.max_count = max(1, math.floor(MAX_FRACTION * len(samples)))
        self.min_count = min(self.max_count, math.ceil(MIN_FRACTION * len(samples)))

    def add_group(self, key: str) -> None:
        self.keys.add(key)
        self.image_count += len(self.groups[key])
        self.class_counts.update(count_classes(self.groups[key]))

    def remove_group(self, key: str) -> None:
        self.keys.remove(key)
        self.image_count -= len(self.groups[key])
        self.class_counts.subtract(count_classes(self.groups[key]))

    def remove_excess(self) -> None:
        """Remove the groups with the highest hashes, preserving the last images of each class."""
        keys = [key for key in reversed(list(self.groups)) if key in self.keys]
        for key in keys:
            group_counts = count_classes(self.groups[key])
            is_oversized = len(self.groups[key]) > self.max_count
            if is_oversized or (
                self._has_excess(group_counts) and not self._is_last_of_class(group_counts)
            ):
                self.remove_group(key)
        for preserves_classes in (True, False):
            for key in keys:
                if self.image_count <= self.max_count:
                    return
                is_preserved = preserves_classes and self._is_last_of_class(
                    count_classes(self.groups[key])
                )
                if key in self.keys and not is_preserved:
                    self.remove_group(key)

    def fill_deficit(self, candidates: Sequence[str]) -> None:
        """Add the first `candidates` that fit, until there are enough images and one label."""
        for key in candidates:
            is_below_minimum = self.image_count < self.min_count
            if not is_below_minimum and (self.has_labels or not self.class_totals):
                return
            group_counts = count_classes(self.groups[key])
            is_within_maximum = self.image_count + len(self.groups[key]) <= self.max_count
            leaves_half_in_train = all(
                2 * (self.class_counts[name] + count) <= self.class_totals[name]
                for name, count in group_counts.items()
            )
            if (
                key not in self.keys
                and leaves_half_in_train
                and (is_within_maximum if is_below_minimum else group_counts)
            ):
                self.add_group(key)

    @property
    def has_labels(self) -> bool:
        return any(self.class_counts.values())

    def _has_excess(self, group_counts: Counter[str]) -> bool:
        return any(
            self.class_counts[name] > MAX_CLASS_FRACTION * self.class_totals[name] + 0.5
            for name in group_counts
        )

    def _is_last_of_class(self, group_counts: Counter[str]) -> bool:
        """Return whether a group with `group_counts` has all validation images of a class."""
        return any(self.class_counts[name] == count for name, count in group_counts.items())


def count_classes(samples: Sequence[Sample]) -> Counter[str]:
    """Return the number of images in which each class occurs."""
    return Counter(name for sample in samples for name in set(sample.class_names))

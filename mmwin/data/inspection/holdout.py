"""Hold out a fifth of the images for validation, identified by content fingerprints."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import compress
from operator import not_
from pathlib import Path
from typing import Any

from mmwin.data.inspection.holdout_balancing import ValidationSet, count_classes
from mmwin.data.inspection.image_header import compute_digest
from mmwin.data.inspection.summary import DatasetSummary, Sample
from mmwin.data.inspection.video_splits import group_by_video, select_frame_range

HOLDOUT_FRACTION = 0.2
#: The `dataset_meta` key and value that mark a split as bounded in size and aware of videos.
VERSION_KEY, VERSION = "holdout_version", 2
#: The key for the `training_digests` of initial weights that mmwin 0.1 trained.
INITIAL_DIGESTS_KEY = "initial_training_digests"
#: A video with fewer frames stays in one split, unless it is a large part of the dataset.
MIN_SPLIT_FRAME_COUNT = 5
AUGMENTED_NAME_PATTERN = re.compile(
    r"(.+)\.rf\.[0-9a-zA-Z]+"
)  # Roboflow's augmented copies. Group 1 is the name of the source image.


def get_fingerprints(samples: list[Sample]) -> set[str]:
    return {sample.info.fingerprint for sample in samples}


def get_trained_fingerprints(dataset_meta: Mapping[str, Any]) -> set[str]:
    """Return the fingerprints of the images that a checkpoint was trained on."""
    return set(" ".join(dataset_meta.get("fingerprints", ())).split())


def uses_unbounded_split(dataset_meta: Mapping[str, Any]) -> bool:
    """Return whether mmwin 0.2.0 started the run, which then keeps that version's split."""
    return VERSION_KEY not in dataset_meta and bool(dataset_meta.get("fingerprints"))


def split_holdout(
    summary: DatasetSummary, samples: list[Sample]
) -> tuple[list[Sample], list[Sample]]:
    """Split `samples` into (train, validation). Previously trained images stay in train."""
    digests = set(summary.resumed_meta.get("training_digests", ()))
    if digests and "test" in summary.splits:
        summary.score_notes.append("This run trained on its val images before it was resumed.")
    elif held_images := {
        sample.image for sample in _select_legacy_holdout(summary, samples, digests)
    }:
        return _partition_samples(samples, [sample.image in held_images for sample in samples])
    trained_fingerprints = get_trained_fingerprints(summary.resumed_meta)
    initial_digests = set(summary.resumed_meta.get(INITIAL_DIGESTS_KEY, ()))
    if untrained_samples := _select_legacy_holdout(summary, samples, initial_digests):
        trained_fingerprints |= get_fingerprints(samples) - get_fingerprints(untrained_samples)
    duplicate_keys = _build_duplicate_keys(samples)
    keys = [duplicate_keys[sample.info.fingerprint] for sample in samples]
    trained_keys = {
        duplicate_keys[fingerprint] for fingerprint in trained_fingerprints & duplicate_keys.keys()
    }
    is_unbounded = uses_unbounded_split(summary.resumed_meta)
    if is_unbounded and (held_keys := _select_by_hash(samples, keys) - trained_keys):
        return _partition_samples(samples, [key in held_keys for key in keys])
    is_held = _select_validation(samples, keys, trained_keys)
    if trained_keys and not _can_validate(samples, is_held):
        is_held = _select_validation(samples, keys, set())
    return _partition_samples(samples, is_held)


def _can_validate(samples: list[Sample], is_held: list[bool]) -> bool:
    """Return whether a class is in both splits or, without classes, any image is held out."""
    train_counts, validation_counts = map(count_classes, _partition_samples(samples, is_held))
    if train_counts or validation_counts:
        return bool(train_counts & validation_counts)
    return any(is_held)


def _select_validation(
    samples: list[Sample], keys: list[str], trained_keys: set[str]
) -> list[bool]:
    """Return whether each sample is held out. Samples with equal `keys` stay in one split."""
    frame_indices, held_frame_indices = set(), set()
    short_videos = []
    class_counts = count_classes(samples)
    for indices in group_by_video(samples):
        if len(indices) >= min(MIN_SPLIT_FRAME_COUNT, max(2, HOLDOUT_FRACTION * len(samples))):
            is_trained = [keys[index] in trained_keys for index in indices]
            range_indices = indices[
                select_frame_range(
                    [samples[i] for i in indices], is_trained, HOLDOUT_FRACTION, class_counts
                )
            ]
            class_counts.subtract(count_classes([samples[index] for index in range_indices]))
            frame_indices.update(indices)
            held_frame_indices.update(range_indices)
        else:
            short_videos.append([keys[index] for index in indices])
    merged_keys = _merge_keys(short_videos)
    keys = [merged_keys.get(key, key) for key in keys]
    trained_keys = {merged_keys.get(key, key) for key in trained_keys}
    # A copy of a training frame is a training image, wherever it occurs.
    trained_keys.update(keys[index] for index in frame_indices - held_frame_indices)
    held_frame_keys = {keys[index] for index in held_frame_indices} - trained_keys

    still_indices = [
        index
        for index, key in enumerate(keys)
        if index not in frame_indices and key not in held_frame_keys
    ]
    groups = defaultdict(list)
    for index in sorted(
        still_indices, key=lambda index: (_hash_to_unit_interval(keys[index]), keys[index])
    ):
        groups[keys[index]].append(samples[index])
    fixed_samples = [
        sample for sample, key in zip(samples, keys, strict=True) if key in held_frame_keys
    ]
    validation = ValidationSet(groups, fixed_samples, samples)
    for key in _select_by_hash(
        [samples[i] for i in still_indices], [keys[i] for i in still_indices]
    ):
        validation.add_group(key)
    # The excess is removed before the trained images are, so that a resumed run has the same split.
    validation.remove_excess()
    for key in validation.keys & trained_keys:
        validation.remove_group(key)
    candidates = [key for key in groups if key not in trained_keys]
    validation.fill_deficit(candidates)
    is_held = [key in validation.keys or key in held_frame_keys for key in keys]
    if _can_validate(samples, is_held):
        return is_held
    # No group is within the size bounds. Select the smallest, preferring one with a label.
    smallest = min(
        candidates, key=lambda key: (not count_classes(groups[key]), len(groups[key])), default=None
    )
    return [is_selected or key == smallest for is_selected, key in zip(is_held, keys, strict=True)]


def _partition_samples(
    samples: list[Sample], is_held: list[bool]
) -> tuple[list[Sample], list[Sample]]:
    return [*compress(samples, map(not_, is_held))], [*compress(samples, is_held)]


def select_unseen_samples(
    summary: DatasetSummary,
    samples: list[Sample],
    trained_fingerprints: set[str],
    trained_meta: dict[str, Any],
) -> list[Sample]:
    """Return the samples that the model was not trained on, or [] if it was trained on none."""
    if "training_digests" in trained_meta:
        return _select_legacy_holdout(summary, samples, set(trained_meta["training_digests"]))
    duplicate_keys = _build_duplicate_keys(samples)
    trained_keys = {
        duplicate_keys[fingerprint] for fingerprint in trained_fingerprints & duplicate_keys.keys()
    }
    return (
        [
            sample
            for sample in samples
            if duplicate_keys[sample.info.fingerprint] not in trained_keys
        ]
        if trained_keys
        else []
    )


def get_source_image_name(image: Path) -> str:
    """Return the name of an augmented copy's source image, or "" for any other image."""
    name_match = AUGMENTED_NAME_PATTERN.match(image.name)
    return unicodedata.normalize("NFC", name_match[1]) if name_match else ""


def _build_duplicate_keys(samples: list[Sample]) -> dict[str, str]:
    """Map each fingerprint to a key that all exact and augmented copies of an image share."""
    merged_keys = _merge_keys(
        [sample.info.fingerprint, _hash_text(source_name)]
        for sample in samples
        if (source_name := get_source_image_name(sample.image))
    )
    return {key: merged_keys.get(key, key) for key in get_fingerprints(samples)}


def _merge_keys(groups: Iterable[list[str]]) -> dict[str, str]:
    """Map each key to the smallest key that `groups` connect it to (union-find).

    The smallest keys themselves are omitted.
    """
    parents: dict[str, str] = {}

    def find_root(key: str) -> str:
        while key in parents:
            parents[key] = parents.get(parents[key], parents[key])  # Path compression.
            key = parents[key]
        return key

    for group in groups:
        smallest, *other_roots = sorted({find_root(key) for key in group})
        parents.update(dict.fromkeys(other_roots, smallest))
    return {key: find_root(key) for key in list(parents)}


def _select_by_hash(samples: list[Sample], keys: list[str]) -> set[str]:
    """Select `keys` by hash, so that adding or moving files changes few images' split."""
    hashes = {key: _hash_to_unit_interval(key) for key in keys}
    class_counts = Counter(name for sample in samples for name in set(sample.class_names))
    keys_by_rarest_class = defaultdict(set)
    for sample, key in zip(samples, keys, strict=True):
        keys_by_rarest_class[
            min(sorted(sample.class_names), key=class_counts.__getitem__, default="")
        ].add(key)
    labeled_keys = {key for name, group in keys_by_rarest_class.items() if name for key in group}
    candidate_keys = labeled_keys or set(hashes)

    held_keys = {key for key, hash_value in hashes.items() if hash_value <= HOLDOUT_FRACTION}
    # By chance, a small dataset or a rare class may have too few images in either split.
    for group in [candidate_keys, *keys_by_rarest_class.values()]:
        sorted_keys = sorted(group, key=hashes.__getitem__)
        if len(sorted_keys) >= 5 or held_keys.isdisjoint(candidate_keys):
            held_keys.update(sorted_keys[: 1 + len(sorted_keys) // 8])
        if held_keys.issuperset(sorted_keys) and not held_keys.issubset(sorted_keys[-1:]):
            held_keys.remove(sorted_keys[-1])
    return held_keys


def _select_legacy_holdout(
    summary: DatasetSummary, samples: list[Sample], digests: set[str]
) -> list[Sample]:
    """Reproduce the hold-out of mmwin 0.1, which stored digests of a few file names and sizes."""
    if not digests or digests.isdisjoint(
        _hash_text(f"{sample.image.name} {sample.image.stat().st_size}")[:8] for sample in samples
    ):
        return []
    summary.score_notes.append(
        "This checkpoint identifies its training images by path. The metrics may include any "
        "that were renamed or moved to another directory."
    )
    hashes, samples_by_directory = {}, defaultdict(list)
    for sample in samples:
        parent_names = summary.directory.get_parent_names(sample.image)
        hashes[sample.image] = _hash_to_unit_interval("/".join([*parent_names, sample.image.name]))
        samples_by_directory[parent_names].append(sample)
    held_images = {image for image, hash_value in hashes.items() if hash_value <= HOLDOUT_FRACTION}
    for group in [samples, *(group for group in samples_by_directory.values() if len(group) >= 5)]:
        images = [sample.image for sample in group if sample.class_names] or [
            sample.image for sample in group
        ]
        held_images.update(sorted(images, key=hashes.__getitem__)[: 1 + len(images) // 8])
    return [sample for sample in samples if sample.image in held_images]


def _hash_to_unit_interval(key: str) -> float:
    """Return a number in [0, 1) that depends only on `key`."""
    return int(_hash_text(key)[:8], 16) / 16**8


def _hash_text(text: str) -> str:
    return compute_digest(unicodedata.normalize("NFC", text).encode(errors="replace"))

"""Hold out one contiguous range of each video, because adjacent frames are near duplicates."""

import re
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from mmwin.data.inspection.summary import Sample


def group_by_video(samples: list[Sample]) -> list[list[int]]:
    """Return the indices into `samples` of each video's frames, in temporal order."""
    videos = defaultdict(list)
    for index, sample in enumerate(samples):
        if frame := getattr(sample.label, "frame", None):
            videos[frame.video_id].append(index)
    return [
        sorted(videos[video_id], key=lambda index: _get_sort_key(samples[index]))
        for video_id in sorted(videos)
    ]


def select_frame_range(
    frames: list[Sample], is_trained: list[bool], fraction: float, class_counts: Counter[str]
) -> slice:
    """Return the range of `frames` to validate on.

    In order of priority, the range has the fewest trained frames, has a label, and leaves each
    class a training image. Ties go to the last range and then to the first, as each of those has
    only one boundary with the training frames.

    Args:
        frames: The samples of one video, in temporal order.
        is_trained: Whether the initial weights were trained on each frame.
        fraction: The length of the range, as a fraction of `len(frames)`.
        class_counts: The number of images of each class that are not held out yet.
    """
    length = max(1, round(fraction * len(frames)))

    def count_per_range(flags: list[bool]) -> np.ndarray:
        totals = np.cumsum([0, *flags])
        return totals[length:] - totals[:-length]

    starts = np.arange(len(frames) - length + 1)
    indices_by_class = defaultdict(list)
    for index, frame in enumerate(frames):
        for name in set(frame.class_names):
            indices_by_class[name].append(index)
    # A class is lost to the ranges that start in an interval. `steps` marks the intervals' ends.
    steps = np.zeros(len(frames) + 1, int)
    for name, indices in indices_by_class.items():
        if len(indices) >= class_counts[name] and indices[-1] - indices[0] < length:
            steps[max(0, indices[-1] - length + 1)] += 1
            steps[indices[0] + 1] -= 1
    lost_class_counts = steps.cumsum()[: len(starts)]
    is_unlabeled = count_per_range([bool(frame.class_names) for frame in frames]) == 0
    is_interior = (starts > 0) & (starts < starts[-1])
    criteria = [count_per_range(is_trained), is_unlabeled, lost_class_counts, is_interior, -starts]
    start = int(np.lexsort(criteria[::-1])[0])
    return slice(start, start + length)


def _get_sort_key(sample: Sample) -> tuple[float, list[Any]]:
    """Order by frame number and then by path, with 9.jpg before 10.jpg."""
    parts = re.split("([0-9]+)", str(sample.image))
    path_key = [int(part) if index % 2 else part for index, part in enumerate(parts)]
    return sample.label.frame.number, path_key

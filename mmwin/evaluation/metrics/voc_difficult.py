"""The Pascal VOC devkit's rule for difficult objects.

A difficult object is never a false negative. A detection is neither a true nor a false positive if
the object of its class that it overlaps most is difficult, and their IoU reaches the threshold.
COCO's crowd rule divides by the detection's own area instead, so it would ignore every small
detection inside the object.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pycocotools.mask import iou

#: An object or a detection, as a COCO annotation.
Annotation = dict[str, Any]


def is_difficult(annotation: Annotation) -> bool:
    """Return whether `annotation` is one ignored object, as opposed to a crowd region."""
    is_ignored_object = annotation.get("ignore") and not annotation.get("iscrowd")
    return bool(annotation.get("difficult") or is_ignored_object)


def compute_difficult_ious(
    detections: Sequence[Annotation],
    objects: Sequence[Annotation],
    get_shape: Callable[[Annotation], Any],
) -> np.ndarray:
    """Return each detection's IoU with its best match if that is difficult, and -1 otherwise.

    `get_shape` returns an annotation's (x, y, width, height) box or its RLE mask.
    """
    result = np.full(len(detections), -1.0)
    keys = {_get_key(annotation) for annotation in objects if is_difficult(annotation)}
    candidates, detection_indices = defaultdict(list), defaultdict(list)
    for annotation in objects:
        is_single_object = is_difficult(annotation) or not annotation.get("iscrowd")
        if is_single_object and _get_key(annotation) in keys:
            candidates[_get_key(annotation)].append(annotation)
    for index, detection in enumerate(detections):
        if _get_key(detection) in keys:
            detection_indices[_get_key(detection)].append(index)
    for key, indices in detection_indices.items():
        true_shapes = [get_shape(annotation) for annotation in candidates[key]]
        shapes = [get_shape(detections[index]) for index in indices]
        ious = iou(shapes, true_shapes, [0] * len(true_shapes))
        flags = np.array([is_difficult(annotation) for annotation in candidates[key]])
        result[indices] = np.where(flags[ious.argmax(1)], ious.max(1), -1)
    return result


def _get_key(annotation: Annotation) -> tuple[Any, Any]:
    return annotation["image_id"], annotation["category_id"]

"""Match detections to ground-truth objects, and find the score threshold with the best F1."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pycocotools.mask import iou

MIN_IOU = 0.5
UNMATCHED = -1


@dataclass
class ImageMatches:
    """The ground-truth objects of one image, and its detections by descending score.

    Boxes are `(N, 4)` arrays of (x, y, width, height). `matches` holds the index of each
    detection's object, or `UNMATCHED`.
    """

    image_id: int
    true_boxes: np.ndarray
    true_labels: np.ndarray
    true_areas: np.ndarray
    is_crowd: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray

    def __post_init__(self) -> None:
        """Match as COCO does. Drop an unmatched detection that overlaps a crowd of its class."""
        ious = self._compute_ious() * (self.labels[:, None] == self.true_labels)
        matches = _match_greedily(ious * ~self.is_crowd)
        keep_mask = (matches != UNMATCHED) | ~(ious[:, self.is_crowd] >= MIN_IOU).any(1)
        self.boxes, self.labels = self.boxes[keep_mask], self.labels[keep_mask]
        self.scores, self.matches = self.scores[keep_mask], matches[keep_mask]

    @property
    def is_true_positive(self) -> np.ndarray:
        return self.matches != UNMATCHED

    def find_errors(self, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the false positives and of the false negatives at `threshold`."""
        is_confident = self.scores >= threshold
        is_missed = ~self.is_crowd
        is_missed[self.matches[is_confident & self.is_true_positive]] = False
        return np.flatnonzero(is_confident & ~self.is_true_positive), np.flatnonzero(is_missed)

    def get_label_pairs(self, threshold: float, background_label: int) -> list[tuple[int, int]]:
        """Return the (true, predicted) labels for a confusion matrix.

        A false positive that overlaps a false negative forms a single pair with it. Other errors
        are paired with `background_label`.
        """
        false_positives, false_negatives = self.find_errors(threshold)
        confusion_matches = _match_greedily(
            self._compute_ious()[np.ix_(false_positives, false_negatives)]
        )
        true_labels = np.append(
            self.true_labels[false_negatives], background_label
        )  # UNMATCHED is the last index.
        correct_labels = self.labels[self.is_true_positive & (self.scores >= threshold)]
        missed_labels = np.delete(
            self.true_labels[false_negatives], confusion_matches[confusion_matches != UNMATCHED]
        )
        return [
            *zip(correct_labels, correct_labels, strict=True),
            *zip(true_labels[confusion_matches], self.labels[false_positives], strict=True),
            *((label, background_label) for label in missed_labels),
        ]

    def _compute_ious(self) -> np.ndarray:
        ious = iou(self.boxes, self.true_boxes, self.is_crowd.astype(np.uint8))
        return np.reshape(ious, (len(self.boxes), len(self.true_boxes)))


def _match_greedily(ious: np.ndarray) -> np.ndarray:
    """Assign each row, in order, the unmatched column with the highest IoU; the last on a tie."""
    matches = np.full(len(ious), UNMATCHED)
    is_unmatched = np.ones(ious.shape[1], bool)
    for row in np.flatnonzero((ious >= MIN_IOU).any(1)):
        candidates = ious[row] * is_unmatched
        column = len(candidates) - 1 - candidates[::-1].argmax()
        if candidates[column] >= MIN_IOU:
            matches[row], is_unmatched[column] = column, False
    return matches


@dataclass(frozen=True)
class ThresholdCurve:
    """Precision, recall and F1 at each distinct score, in descending order.

    Precision and recall are micro-averaged. F1 is the mean over the classes that have objects, so
    that a frequent class cannot select a threshold that suppresses a rare one.
    """

    scores: np.ndarray
    precision: np.ndarray
    recall: np.ndarray
    f1: np.ndarray

    @classmethod
    def from_matches(cls, images: Sequence[ImageMatches]) -> "ThresholdCurve":
        scores = np.concatenate([image.scores for image in images])
        order = np.argsort(-scores)
        is_true_positive = np.concatenate([image.is_true_positive for image in images])[order]
        labels = np.concatenate([image.labels for image in images])[order]
        true_labels = np.concatenate([image.true_labels[~image.is_crowd] for image in images])
        classes, counts = np.unique(true_labels, return_counts=True)
        f1_increments = np.zeros(len(scores))  # Each detection's change to the mean F1.
        for label, count in zip(classes, counts, strict=True):
            indices = np.flatnonzero(labels == label)
            f1 = 2 * is_true_positive[indices].cumsum() / (np.arange(len(indices)) + 1 + count)
            f1_increments[indices] = np.diff(f1, prepend=0) / len(classes)
        last_indices = np.flatnonzero(np.diff(scores[order], append=-np.inf))
        true_positive_counts = is_true_positive.cumsum()[last_indices]
        recall = true_positive_counts / max(len(true_labels), 1)
        return cls(
            scores[order][last_indices],
            true_positive_counts / (last_indices + 1),
            recall,
            f1_increments.cumsum()[last_indices],
        )

    def find_best_threshold(self) -> float | None:
        """Return the midpoint of the best F1's score and the next; None without true positives."""
        if not self.f1.any():
            return None
        best_index = self.f1.argmax()
        return float(self.scores[best_index : best_index + 2].mean())

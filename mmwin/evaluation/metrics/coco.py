"""A faster equivalent of mmdet's COCO metric, with a configurable detection limit."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import compress, filterfalse, groupby
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from mmdet.datasets.api_wrappers import COCO
from mmdet.evaluation import metrics
from mmengine.logging import print_log
from pycocotools import mask as rle

from mmwin.errors import InvalidArgumentError, MmwinError
from mmwin.evaluation.matching import MIN_IOU, ImageMatches, ThresholdCurve
from mmwin.evaluation.metrics.dump_results import encode_predicted_masks
from mmwin.evaluation.metrics.voc_difficult import compute_difficult_ious, is_difficult
from mmwin.evaluation.tables import compute_nanmean, format_table
from mmwin.structures.results.base import JsonDict

COCO_MAX_DETECTIONS = 100
VOC_DATASET_TYPES = ("VOC2007", "VOC2012", None)
PRECISION_METRICS = ("mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m", "mAP_l")
RECALL_METRICS = ("AR@100", "AR@300", "AR@1000", "AR_s@1000", "AR_m@1000", "AR_l@1000")


@dataclass(frozen=True)
class CocoCurves:
    """COCO's precision and recall by detection limit; NaN where a class has no object of a size."""

    ious: np.ndarray
    precision: dict[int, np.ndarray]  # (IoU, recall, class, size); size 0 is all sizes
    recall: dict[int, np.ndarray]  # (IoU, class, size)


class CocoMetric(metrics.CocoMetric):
    """Takes the arguments of mmdet's `CocoMetric`, and returns the same keys.

    After an evaluation, `curves` and `match_images()` expose the data behind the metrics. Objects
    with the flag `difficult` or `ignore` follow the Pascal VOC devkit's rule.

    Args:
        max_detections: mAP counts this many top-scoring detections per class and image. COCO's
            protocol uses 100.
    """

    def __init__(
        self, *args: Any, max_detections: int = COCO_MAX_DETECTIONS, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.has_curves = not self.format_only and set(self.metrics) <= {"bbox", "segm"}
        if max_detections < 1 or (
            max_detections != COCO_MAX_DETECTIONS and "proposal" in str(self.metrics)
        ):
            raise InvalidArgumentError(
                f"CocoMetric: `max_detections` must be positive, and {COCO_MAX_DETECTIONS} with "
                f"a proposal metric, got {max_detections}. Proposal metrics use `proposal_nums`."
            )
        if unknown_items := set(self.metric_items or ()) - {*PRECISION_METRICS, *RECALL_METRICS}:
            raise InvalidArgumentError(
                f"CocoMetric: `metric_items` has unknown entries {unknown_items}. "
                f"Choose from {PRECISION_METRICS}."
            )
        if len(self.proposal_nums) != 3 and self.has_curves:
            raise InvalidArgumentError(
                f"CocoMetric: `proposal_nums` must have 3 values, got {self.proposal_nums}."
            )
        self.max_detections = max_detections
        self.curves: dict[str, CocoCurves] = {}
        self.predictions: list[JsonDict] = []

    def process(self, data_batch: Any, data_samples: Sequence[JsonDict]) -> None:
        super().process(data_batch, [encode_predicted_masks(sample) for sample in data_samples])

    def compute_metrics(self, results: list[tuple[JsonDict, JsonDict]]) -> dict[str, float]:
        if not self.has_curves:
            return super().compute_metrics(results)
        self.predictions = [prediction for _, prediction in results]
        self._load_ground_truth([ground_truth for ground_truth, _ in results])
        if self.outfile_prefix:
            self.results2json(self.predictions, self.outfile_prefix)
        scores: dict[str, float] = {}
        for iou_type in self.metrics:
            self.curves[iou_type] = self._compute_curves(iou_type)
            summary = self.compute_summary(iou_type)
            for item in self.metric_items or PRECISION_METRICS:
                scores[f"{iou_type}_{item}"] = (
                    -1 if np.isnan(summary[item]) else round(summary[item], 3)
                )
        return scores | (self._compute_class_metrics() if self.classwise else {})

    @property
    def classes(self) -> list[str]:
        return [str(self._coco_api.cats[category]["name"]) for category in self.cat_ids]

    def compute_summary(
        self, iou_type: str, labels: list[int] | slice = slice(None)
    ) -> dict[str, float]:
        """Return COCO's twelve metrics for `iou_type` ("bbox" or "segm"), over `labels`."""
        curves, max_limit = self.curves[iou_type], max(self._detection_limits)
        precision = curves.precision[max_limit][:, :, labels]
        values = [
            curves.precision[self.max_detections][:, :, labels, 0],
            *(precision[np.isclose(curves.ious, iou), ..., 0] for iou in (0.5, 0.75)),
            *(precision[..., size] for size in (1, 2, 3)),
            *(curves.recall[limit][:, labels, 0] for limit in sorted(self.proposal_nums)),
            *(curves.recall[max_limit][:, labels, size] for size in (1, 2, 3)),
        ]
        return dict(
            zip((*PRECISION_METRICS, *RECALL_METRICS), map(compute_nanmean, values), strict=True)
        )

    def match_images(self) -> list[ImageMatches]:
        """Match the predicted boxes of each evaluated image to its ground-truth objects."""
        label_by_category = {category: label for label, category in enumerate(self.cat_ids)}
        images = []
        for prediction in self.predictions:
            objects = self._coco_api.imgToAnns.get(prediction["img_id"], ())
            objects = [
                annotation
                for annotation in objects
                if annotation["category_id"] in label_by_category
            ]
            order = np.argsort(-prediction["scores"], kind="stable")
            if any(map(is_difficult, objects)):
                detections = self._convert_to_annotations("bbox", [prediction])
                order = order[
                    self._compute_difficult_ious(detections, objects, "bbox")[order] < MIN_IOU
                ]
                objects = [annotation for annotation in objects if not is_difficult(annotation)]
            image_matches = ImageMatches(
                prediction["img_id"],
                true_boxes=np.array([annotation["bbox"] for annotation in objects], float).reshape(
                    -1, 4
                ),
                true_labels=np.array(
                    [label_by_category[annotation["category_id"]] for annotation in objects], int
                ),
                true_areas=np.array([annotation["area"] for annotation in objects], float),
                is_crowd=np.array([annotation.get("iscrowd", 0) for annotation in objects], bool),
                boxes=_convert_to_xywh(prediction["bboxes"])[order],
                labels=prediction["labels"][order],
                scores=prediction["scores"][order].astype(float),
            )
            images.append(image_matches)
        return images

    def find_best_threshold(self) -> float | None:
        """Return the score threshold with the best F1, or None without true positives."""
        return ThresholdCurve.from_matches(self.match_images()).find_best_threshold()

    @property
    def _detection_limits(self) -> set[int]:
        return {self.max_detections, *self.proposal_nums}

    def _load_ground_truth(self, ground_truths: list[JsonDict]) -> None:
        if self._coco_api is None:  # type: ignore[has-type]
            with TemporaryDirectory() as directory:
                prefix = self.outfile_prefix or str(Path(directory, "results"))
                self._coco_api = coco = COCO(self.gt_to_coco_json(ground_truths, prefix))
            # mmdet writes every ignore flag as `iscrowd`. In VOCDataset it means `difficult`.
            if self.dataset_meta.get("dataset_type", "") in VOC_DATASET_TYPES:
                for annotation in coco.anns.values():
                    annotation["difficult"] = annotation["iscrowd"]
        self.cat_ids = self._coco_api.get_cat_ids(cat_names=self.dataset_meta["classes"])

    def _compute_curves(self, iou_type: str) -> CocoCurves:
        # Limits that no image reaches give the same curves, so only one of them is computed.
        max_class_count = max(
            np.bincount(prediction["labels"]).max(initial=1) for prediction in self.predictions
        )
        limits = {limit: min(limit, int(max_class_count)) for limit in self._detection_limits}
        effective_limits = sorted(set(limits.values()))
        ious, detections = (
            np.atleast_1d(self.iou_thrs),
            self._convert_to_annotations(iou_type, self.predictions),
        )
        objects = self._coco_api.dataset.get("annotations", [])
        ground_truth = self._coco_api.dataset | dict(
            annotations=[*filterfalse(is_difficult, objects)]
        )
        difficult_ious = self._compute_difficult_ious(detections, objects, iou_type)
        results = []
        # The ignored detections depend on the IoU threshold. Equal sets share one evaluation.
        for _, group in groupby(ious, key=lambda iou: (difficult_ious >= iou).sum()):
            thresholds = np.array(list(group))
            keep_mask = difficult_ious < thresholds[0]
            with redirect_stdout(io.StringIO()):
                evaluator = _create_evaluator(
                    ground_truth, [*map(dict, compress(detections, keep_mask))], iou_type
                )
                evaluator.params.catIds, evaluator.params.maxDets = self.cat_ids, effective_limits
                evaluator.params.iouThrs = thresholds
                evaluator.evaluate()
                evaluator.accumulate()
            results.append((evaluator.eval["precision"], evaluator.eval["recall"]))
        precision, recall = map(np.concatenate, zip(*results, strict=True))
        labels = np.argsort(np.argsort(self.cat_ids))  # The evaluator sorts the categories.

        def split_by_limit(values: np.ndarray) -> dict[int, np.ndarray]:
            values = np.where(values < 0, np.nan, values)[..., labels, :, :]
            return {
                limit: values[..., effective_limits.index(effective_limit)]
                for limit, effective_limit in limits.items()
            }

        return CocoCurves(ious, split_by_limit(precision), split_by_limit(recall))

    def _compute_difficult_ious(
        self, detections: list[JsonDict], objects: list[JsonDict], iou_type: str
    ) -> np.ndarray:
        get_shape = itemgetter("bbox") if iou_type == "bbox" else self._coco_api.annToRLE
        return compute_difficult_ious(detections, objects, get_shape)

    def _convert_to_annotations(self, iou_type: str, predictions: list[JsonDict]) -> list[JsonDict]:
        """Convert `predictions` to COCO result annotations."""
        detections: list[JsonDict] = []
        for prediction in predictions:
            if prediction["img_id"] not in self._coco_api.imgs:
                raise MmwinError(
                    f"The evaluator's ann_file has no image {prediction['img_id']}. "
                    "Set it to the dataset's ann_file."
                )
            if iou_type == "bbox":
                boxes = _convert_to_xywh(prediction["bboxes"])
                key, shapes, areas = "bbox", boxes.tolist(), boxes[:, 2:].prod(1).tolist()
                scores = prediction["scores"]
            elif "masks" in prediction:
                key, shapes = "segmentation", prediction["masks"]
                areas = [int(rle.area(mask)) for mask in shapes]
                scores = prediction.get("mask_scores", prediction["scores"])
            else:
                raise MmwinError('The model predicts no masks. Remove "segm" from the evaluator.')
            rows = zip(prediction["labels"].tolist(), scores.tolist(), shapes, areas, strict=True)
            for label, score, shape, area in rows:
                ids = dict(image_id=prediction["img_id"], category_id=self.cat_ids[label])
                fields = {key: shape, "score": score, "area": area, "iscrowd": 0}
                detections.append(dict(id=len(detections) + 1, **ids, **fields))
        return detections

    def _compute_class_metrics(self) -> dict[str, float]:
        for iou_type in self.metrics:
            rows = [self.compute_summary(iou_type, [label]) for label in range(len(self.classes))]
            columns = {name: [row[name] for row in rows] for name in PRECISION_METRICS}
            print_log(f"{iou_type}\n{format_table({'class': self.classes, **columns})}", "current")
        scores = zip(self.classes, columns["mAP"], strict=True)
        return {f"{name}_precision": round(score, 3) for name, score in scores}


def _create_evaluator(ground_truth: JsonDict, detections: list[JsonDict], iou_type: str) -> Any:
    """Create faster-coco-eval's evaluator if it is installed, and otherwise pycocotools'."""
    if find_spec("faster_coco_eval"):
        from faster_coco_eval import COCO as Annotations
        from faster_coco_eval import COCOeval_faster as Evaluator
    else:
        from pycocotools.coco import COCO as Annotations
        from pycocotools.cocoeval import COCOeval as Evaluator

    def create_index(annotations: list[JsonDict]) -> Any:
        coco = Annotations()
        coco.dataset = ground_truth | dict(annotations=annotations)
        coco.createIndex()
        return coco

    # Both evaluators use the ID 0 for "unmatched", and modify the annotations in place.
    objects = enumerate(ground_truth.get("annotations", ()), 1)
    renumbered = [
        {"iscrowd": 0, **annotation, "id": annotation_id} for annotation_id, annotation in objects
    ]
    return Evaluator(create_index(renumbered), create_index(detections), iou_type)


def _convert_to_xywh(boxes: np.ndarray) -> np.ndarray:
    boxes = boxes.astype(float)
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])

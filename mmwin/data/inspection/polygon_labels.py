"""Read the polygons of a dataset as labels for semantic segmentation."""

import numpy as np

from mmwin.data.inspection.instances import BACKGROUND, IGNORE_REGION_NAME, read_instances
from mmwin.data.inspection.summary import track_progress
from mmwin.data.readers import AnnotationReader
from mmwin.data.readers.annotations import draw_regions
from mmwin.data.readers.label_map import IGNORE_LABEL, LabelMap


def read_polygon_labels(reader: AnnotationReader) -> LabelMap:
    """Set each sample's `label` to the regions that `LoadMask` draws, and return their label map.

    Uncovered pixels are background. In a format without a drawing order, smaller polygons are drawn
    over larger ones.
    """
    summary = reader.summary
    declared_classes = read_instances(reader, with_masks=True, is_semantic=True)
    used_classes = summary.get_class_names() - {BACKGROUND}
    names = [BACKGROUND, *filter(used_classes.__contains__, declared_classes)]
    values = {name: value for value, name in enumerate(names)}
    for sample in track_progress(summary.get_samples()):
        annotations = sorted(
            sample.label.annotations,
            key=lambda annotation: (annotation.get("layer", 0), -annotation["area"]),
        )
        sample.label = [
            dict(
                segmentation=annotation["segmentation"],
                value=values.get(annotation["name"], len(names)),
            )
            for annotation in annotations
            if annotation["name"] in values
            or annotation["name"] == IGNORE_REGION_NAME
            or annotation["iscrowd"]
        ]
        sample.class_names = sorted({BACKGROUND, *sample.class_names})
        mask = draw_regions(sample.label, sample.info.size)
        counts = np.bincount(mask[mask > 0], minlength=1)
        counts[0] = mask.size - counts.sum()
        sample.pixel_counts = {
            names[value]: int(counts[value]) for value in np.flatnonzero(counts[: len(names)])
        }
    return LabelMap(summary.directory.root, dict(enumerate([*names, IGNORE_LABEL])))

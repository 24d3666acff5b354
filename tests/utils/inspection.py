"""Run the readers without a model's config, which takes longer to resolve than they take."""

import numpy as np

from mmwin.data.inspection.directory import DatasetDirectory
from mmwin.data.inspection.instances import find_reader, read_instances
from mmwin.data.inspection.polygon_labels import read_polygon_labels
from mmwin.data.inspection.summary import DatasetSummary
from mmwin.data.readers.annotations import draw_regions
from mmwin.tasks import TASKS
from tests.utils.dataset_writers import create_image, save_image


def create_summary(root):
    return DatasetSummary(DatasetDirectory(root), TASKS["mmdet"], root.parent / "work", None)


def inspect_instances(root, with_masks=False):
    summary = create_summary(root)
    read_instances(find_reader(summary), with_masks)
    return summary


def inspect_label_masks(root):
    """Return the summary of polygons, and the `(H, W)` class names of each image by its stem."""
    summary = create_summary(root)
    class_by_value = read_polygon_labels(find_reader(summary)).class_by_value
    names = np.array(list(class_by_value.values()))
    return summary, {
        sample.image.stem: names[draw_regions(sample.label, sample.info.size)]
        for sample in summary.get_samples()
    }


def get_objects(summary):
    """Return the (class, bbox) of each object, by its image's relative path."""
    return {
        summary.directory.get_relative_path(sample.image): [
            (annotation["name"], annotation["bbox"]) for annotation in sample.label.annotations
        ]
        for sample in summary.get_samples()
    }


def get_split_stems(summary, split):
    return sorted(sample.image.stem for sample in summary.splits[split])


def write_files(root, contents_by_path):
    """Write each text. An integer selects the image that `create_image` returns for it."""
    for path, contents in contents_by_path.items():
        if isinstance(contents, str):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(contents.encode())
        else:
            save_image(
                root / path, create_image(contents) if isinstance(contents, int) else contents
            )
    return root

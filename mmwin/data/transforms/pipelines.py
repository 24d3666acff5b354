"""Find the pipelines of a built dataset, and switch them to mmwin's faster transforms."""

import sys
from collections.abc import Iterator
from typing import Any

from mmwin.errors import require_packages
from mmwin.registry import TRANSFORMS


def iter_pipelines(dataset: Any) -> Iterator[list[Any]]:
    """Yield the list of transforms of `dataset` and of each dataset that it wraps."""
    for child in getattr(dataset, "datasets", None) or [getattr(dataset, "dataset", None)]:
        if child is not None:
            yield from iter_pipelines(child)
    if transforms := getattr(getattr(dataset, "pipeline", None), "transforms", None):
        yield transforms


def accelerate_pipelines(dataset: Any) -> None:
    """Convert mmdet's `LoadAnnotations` to mmwin's, in place. A subclass is left as it is."""
    if "mmdet.datasets" not in sys.modules:
        return
    from mmwin.data.transforms.annotations import LoadAnnotations

    for transforms in iter_pipelines(dataset):
        for transform in transforms:
            if type(transform) is LoadAnnotations.__base__:
                transform.__class__ = LoadAnnotations


@TRANSFORMS.register_module("LoadAnnotations")
def build_annotation_loader(**kwargs: Any) -> Any:
    """Import `LoadAnnotations` on demand: it needs mmdet, which is optional and slow to import."""
    require_packages("mmdet")
    from mmwin.data.transforms.annotations import LoadAnnotations

    return LoadAnnotations(**kwargs)

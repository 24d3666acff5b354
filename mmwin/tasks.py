"""The index of the four tasks. Importing it needs no PyTorch.

What differs by task is in `<package>/<task>.py`. Those modules need the task's OpenMMLab library,
which is optional and slow to import, so each getter imports its module when it is called.
"""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mmwin.errors import MmwinError
from mmwin.structures.results.base import ClassMetadata

if TYPE_CHECKING:
    from mmengine import Config

    from mmwin.data.adapters import DatasetAdapter
    from mmwin.evaluation.report.builder import ReportBuilder
    from mmwin.export.wrappers.base import ExportWrapper
    from mmwin.predict.backends.pytorch import TorchAdapter
    from mmwin.predict.inferencer import Inferencer


class Task(ABC):
    """The constants of a task, and the classes that implement it in each package."""

    name: str
    scope: str
    """The OpenMMLab library, as a config's `default_scope` names it."""
    flops_input_size: tuple[int, int]
    """The height and width at which papers count FLOPs."""
    has_classes = True
    count_unit = "images"
    """The unit in which a dataset's classes are counted."""
    batch_size = 1
    """The number of images that the PyTorch backend predicts at once."""
    suppressed_warning_prefixes: tuple[str, ...] = ()
    """Prefixes of the warnings that the library gives for all of its own configs."""
    uses_dataset_palette = False
    """Whether a dataset's palette is used, in place of the default palette."""

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def get_dataset_adapter(self) -> DatasetAdapter: ...

    @abstractmethod
    def get_inferencer_class(self) -> type[Inferencer]: ...

    @abstractmethod
    def get_torch_adapter(self) -> TorchAdapter: ...

    @abstractmethod
    def get_report_builder_class(self) -> type[ReportBuilder]: ...

    @abstractmethod
    def get_export_wrapper_class(self) -> type[ExportWrapper]: ...

    def get_classes(self, dataset_meta: Mapping[str, Any]) -> ClassMetadata:
        """Return the class names and colors that every command uses for a dataset."""
        colors = dataset_meta.get("palette") if self.uses_dataset_palette else None
        return ClassMetadata(dataset_meta.get("classes"), colors)

    def suppress_library_warnings(self) -> None:
        """Add warning filters for `suppressed_warning_prefixes`."""
        for prefix in self.suppressed_warning_prefixes:
            warnings.filterwarnings("ignore", prefix, UserWarning, self.scope)


class Detection(Task):
    name = "detection"
    scope = "mmdet"
    flops_input_size = (800, 1280)
    count_unit = "objects"

    def get_dataset_adapter(self) -> DatasetAdapter:
        from mmwin.data.adapters import detection

        return detection

    def get_inferencer_class(self) -> type[Inferencer]:
        from mmwin.predict.detection import DetectionInferencer

        return DetectionInferencer

    def get_torch_adapter(self) -> TorchAdapter:
        from mmwin.predict.backends.pytorch import detection

        return detection

    def get_report_builder_class(self) -> type[ReportBuilder]:
        from mmwin.evaluation.report.detection import DetectionReportBuilder

        return DetectionReportBuilder

    def get_export_wrapper_class(self) -> type[ExportWrapper]:
        from mmwin.export.wrappers.detection import DetectionExportWrapper

        return DetectionExportWrapper


class Segmentation(Task):
    name = "segmentation"
    scope = "mmseg"
    flops_input_size = (512, 2048)
    count_unit = "masks"
    uses_dataset_palette = True
    suppressed_warning_prefixes = (
        "``build_loss`` would be deprecated",
        "Default ``avg_non_ignore`` is False",
        "The draw is False",
        "`reduce_zero_label` will be deprecated",
    )

    def get_dataset_adapter(self) -> DatasetAdapter:
        from mmwin.data.adapters import segmentation

        return segmentation

    def get_inferencer_class(self) -> type[Inferencer]:
        from mmwin.predict.segmentation import SegmentationInferencer

        return SegmentationInferencer

    def get_torch_adapter(self) -> TorchAdapter:
        from mmwin.predict.backends.pytorch import segmentation

        return segmentation

    def get_report_builder_class(self) -> type[ReportBuilder]:
        from mmwin.evaluation.report.segmentation import SegmentationReportBuilder

        return SegmentationReportBuilder

    def get_export_wrapper_class(self) -> type[ExportWrapper]:
        from mmwin.export.wrappers.segmentation import SegmentationExportWrapper

        return SegmentationExportWrapper


class Classification(Task):
    name = "classification"
    scope = "mmpretrain"
    flops_input_size = (224, 224)
    batch_size = 8

    def get_dataset_adapter(self) -> DatasetAdapter:
        from mmwin.data.adapters import classification

        return classification

    def get_inferencer_class(self) -> type[Inferencer]:
        from mmwin.predict.classification import ClassificationInferencer

        return ClassificationInferencer

    def get_torch_adapter(self) -> TorchAdapter:
        from mmwin.predict.backends.pytorch import classification

        return classification

    def get_report_builder_class(self) -> type[ReportBuilder]:
        from mmwin.evaluation.report.classification import ClassificationReportBuilder

        return ClassificationReportBuilder

    def get_export_wrapper_class(self) -> type[ExportWrapper]:
        from mmwin.export.wrappers.classification import ClassificationExportWrapper

        return ClassificationExportWrapper


class Restoration(Task):
    name = "restoration"
    scope = "mmwin"
    flops_input_size = (256, 256)
    has_classes = False

    def get_dataset_adapter(self) -> DatasetAdapter:
        from mmwin.data.adapters import restoration

        return restoration

    def get_inferencer_class(self) -> type[Inferencer]:
        from mmwin.predict.restoration import RestorationInferencer

        return RestorationInferencer

    def get_torch_adapter(self) -> TorchAdapter:
        from mmwin.predict.backends.pytorch import restoration

        return restoration

    def get_report_builder_class(self) -> type[ReportBuilder]:
        from mmwin.evaluation.report.restoration import RestorationReportBuilder

        return RestorationReportBuilder

    def get_export_wrapper_class(self) -> type[ExportWrapper]:
        from mmwin.export.wrappers.restoration import RestorationExportWrapper

        return RestorationExportWrapper


#: The tasks by the `default_scope` of their configs.
TASKS: dict[str, Task] = {
    task.scope: task for task in (Detection(), Segmentation(), Classification(), Restoration())
}


def get_task(cfg: Config) -> Task:
    """Return the task that `cfg.default_scope` selects."""
    scope = cfg.get("default_scope")
    if scope not in TASKS:
        raise MmwinError(
            f"{cfg.filename or 'The config'} has default_scope={scope!r}, which names no task. "
            f"Set it to one of {', '.join(TASKS)}."
        )
    return TASKS[scope]

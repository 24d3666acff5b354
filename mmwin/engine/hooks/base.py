"""Base classes of the hooks that process each prediction of a test run."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmwin.config.utils import get_dataset_config
from mmwin.evaluation.report.builder import ReportBuilder
from mmwin.images import PixelFormat
from mmwin.predict.inputs import get_output_names
from mmwin.tasks import get_task
from mmwin.utils.output_ownership import claim_output_directory, require_writable, write_owned_file


class PredictionHook(Hook):
    """Creates the task's `ReportBuilder`, and calls `process_sample` for each prediction."""

    score_thr: float | None = None

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if self.score_thr is None:
            self.score_thr = checkpoint.get("meta", {}).get("score_thr")

    def before_test_epoch(self, runner: Runner) -> None:
        task, dataset = get_task(runner.cfg), runner.test_dataloader.dataset
        pipeline = get_dataset_config(runner.cfg.test_dataloader).get("pipeline")
        self.report_builder: ReportBuilder = task.get_report_builder_class()(
            runner.test_evaluator.metrics,
            task.get_classes(getattr(dataset, "metainfo", {})),
            PixelFormat.from_transform_config(pipeline[0]) if pipeline else None,
            self.score_thr,
        )

    def after_test_iter(
        self,
        runner: Runner,
        batch_idx: int,
        data_batch: Any = None,
        outputs: Sequence | None = None,
    ) -> None:
        for index, sample in enumerate(outputs or ()):
            self.process_sample(sample, data_batch, index)

    def process_sample(self, sample: Any, batch: Any, index: int) -> None:
        """Process the prediction `sample`, which is item `index` of the dataloader's `batch`."""
        raise NotImplementedError


class ImageWriterHook(PredictionHook):
    """Writes a PNG file for each test image, at its path relative to their common directory."""

    flag: str
    """The CLI flag that sets `out_dir`. It is also the output type in the ownership records."""

    def __init__(self, out_dir: str | None = None, score_thr: float | None = None) -> None:
        self.out_dir, self.score_thr = out_dir, score_thr

    def before_test_epoch(self, runner: Runner) -> None:
        if self.out_dir is None:
            return
        super().before_test_epoch(runner)
        dataset = runner.test_dataloader.dataset
        paths = (dataset.get_data_info(index).get("img_path") for index in range(len(dataset)))
        image_paths = {os.path.abspath(path): Path(path) for path in paths if path}
        root = os.path.commonpath([os.path.dirname(path) for path in image_paths] or [""])
        self.output_names = get_output_names(image_paths, root)
        claim_output_directory(Path(self.out_dir), self.flag)
        for name in self.output_names.values():
            path = Path(self.out_dir, f"{name}.png")
            require_writable(path, self.flag, f"Choose a different {self.flag}.")

    def process_sample(self, sample: Any, batch: Any, index: int) -> None:
        if self.out_dir is not None:
            path = sample.get("img_path")
            name = (
                self.output_names[Path(path)]
                if path
                else sample.get("name", sample.get("sample_idx"))
            )
            output_path = Path(self.out_dir, f"{name}.png")
            with write_owned_file(
                output_path, self.flag, f"Choose a different {self.flag}."
            ) as partial_path:
                self.write_image(sample, partial_path, batch, index)

    def write_image(self, sample: Any, output_path: Path, batch: Any, index: int) -> None:
        """Write the image for `sample`, item `index` of `batch`, to `output_path`."""
        raise NotImplementedError

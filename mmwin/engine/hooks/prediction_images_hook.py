"""Save each prediction of a test run as an image file."""

from pathlib import Path
from typing import Any

from mmwin.engine.hooks.base import ImageWriterHook
from mmwin.registry import HOOKS


@HOOKS.register_module()
class PredictionImagesHook(ImageWriterHook):
    """Saves each prediction in `out_dir` as an image, such as a segmentor's label map."""

    flag = "--out"

    def write_image(self, sample: Any, output_path: Path, batch: Any, index: int) -> None:
        self.report_builder.save_prediction(sample, output_path)

"""Save a visualization of each prediction of a test run."""

from pathlib import Path
from typing import Any

from mmwin.engine.hooks.base import ImageWriterHook
from mmwin.registry import HOOKS


@HOOKS.register_module()
class PicturesHook(ImageWriterHook):
    """Saves a visualization of each prediction in `out_dir`, if that is set."""

    flag = "--show-dir"

    def write_image(self, sample: Any, output_path: Path, batch: Any, index: int) -> None:
        inputs = None if sample.get("img_path") else batch["inputs"][index]
        self.report_builder.draw_prediction(sample, inputs).save(output_path, compress_level=1)

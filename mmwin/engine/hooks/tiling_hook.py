"""Validate and test large images in tiles, as `mmwin predict` does."""

from functools import partial
from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmwin.errors import MmwinError
from mmwin.predict.backends.base import PreparedInput
from mmwin.predict.backends.pytorch.backend import BaseTorchBackend
from mmwin.registry import HOOKS
from mmwin.tasks import Task, get_task
from mmwin.utils.model import unwrap_model


@HOOKS.register_module()
class TilingHook(Hook):
    """Predicts images that are larger than `model.test_cfg.tile_size` in tiles of that size."""

    def before_val(self, runner: Runner) -> None:
        model = unwrap_model(runner.model)
        model.val_step = model.test_step = partial(_predict_in_tiles, model, get_task(runner.cfg))

    def after_val(self, runner: Runner) -> None:
        model = unwrap_model(runner.model)
        del model.val_step, model.test_step

    before_test, after_test = before_val, after_val


class _TileBackend(BaseTorchBackend):
    """Predicts tiles of an image that the pipeline has loaded, with the config's `test_cfg`."""

    def __init__(self, model: Any, task: Task, sample_type: type) -> None:
        super().__init__(model, task, dict(score_thr=0))
        self.sample_type = sample_type

    def prepare(self, pixels: np.ndarray) -> PreparedInput:
        size = pixels.shape[:2]
        sample = self.sample_type(
            metainfo=dict(img_shape=size, ori_shape=size, scale_factor=(1, 1))
        )
        image = torch.from_numpy(pixels).permute(2, 0, 1).contiguous()
        return PreparedInput(dict(inputs=[image], data_samples=[sample]), size)

    def run(self, inputs: Any, score_thr: float | None = None) -> dict[str, Any]:
        return super().run(inputs)


def _predict_in_tiles(model: Any, task: Task, batch: dict[str, list]) -> list[Any]:
    samples = batch["data_samples"]
    inferencer = task.get_inferencer_class()(_TileBackend(model, task, type(samples[0])))
    for image, sample in zip(batch["inputs"], samples, strict=True):
        pixels = image.permute(1, 2, 0).cpu().numpy()
        if pixels.shape[:2] != tuple(sample.ori_shape[:2]):
            raise MmwinError(
                "model.test_cfg.tile_size requires tiles at full resolution, but the pipeline "
                f"resizes {sample.img_path}. Remove tile_size or the resize transform."
            )
        sample.update(inferencer.predict(pixels, inferencer.prepare(pixels)).to_metric_sample())
    return samples

"""The PyTorch backend. Images are preprocessed by the config's test pipeline."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine import DefaultScope
from mmengine.dataset import Compose

from mmwin.errors import InvalidArgumentError
from mmwin.images import UNREADABLE_REASON, ImageError, PixelFormat
from mmwin.predict.backends.base import InferenceBackend, ModelOutputs, PreparedInput
from mmwin.tasks import Task, get_task
from mmwin.utils.model import get_input_channels


class BaseTorchBackend(InferenceBackend):
    """Runs a model on batches that a pipeline has packed. Subclasses implement `prepare`."""

    def __init__(self, model: Any, task: Task, dataset_meta: dict[str, Any]) -> None:
        self.model, self.task = model, task
        self.batch_size = task.batch_size
        tile_size = (getattr(model, "test_cfg", None) or {}).get("tile_size")
        self.settings = dataset_meta | task.get_torch_adapter().get_settings(model)
        self.settings.setdefault("tile_size", tile_size)

    def collate_inputs(self, inputs: list[dict[str, list]]) -> dict[str, list]:
        return {key: [value for batch in inputs for value in batch[key]] for key in inputs[0]}

    @torch.no_grad()
    def run(self, inputs: Any, score_thr: float | None = None) -> ModelOutputs:
        with DefaultScope.overwrite_default_scope(self.task.scope):
            return self.task.get_torch_adapter().run_model(self.model, inputs, score_thr)


class TorchBackend(BaseTorchBackend):
    """Reads, preprocesses and predicts images with a model from `load_model`."""

    def __init__(self, model: Any) -> None:
        super().__init__(model, get_task(model.cfg), model.dataset_meta)
        self.loader = None
        self.settings["channels"] = get_input_channels(model)
        if self.task.has_classes:  # A restorer uses the stored values, without a pipeline.
            if not model.pipeline.transforms:
                raise InvalidArgumentError(
                    "The config has no test_dataloader. Set `config` to a config that has one."
                )
            self.loader, *transforms = model.pipeline.transforms
            self.transforms = Compose(transforms)
            self.pixel_format = PixelFormat.from_transform_config(model.cfg.test_pipeline[0])

    def read_image(self, path: Path) -> np.ndarray:
        if self.pixel_format or not self.loader:
            return super().read_image(path)
        try:  # The config has a custom loading transform.
            pixels = self.loader(dict(img_path=str(path)))["img"]
        except Exception as error:  # Exception types differ between decoders.
            raise ImageError(path, UNREADABLE_REASON) from error
        return self.convert_pixels(self._swap_red_and_blue(np.atleast_3d(pixels)), path)

    def prepare(self, pixels: np.ndarray) -> PreparedInput:
        size = pixels.shape[:2]
        dtype = np.float32 if getattr(self.loader, "to_float32", False) else None
        image = np.ascontiguousarray(self._swap_red_and_blue(pixels), dtype)
        packed = self.transforms(
            dict(img=image, img_shape=size, ori_shape=size, img_id=0, img_path=None)
        )
        batch = {key: [value] for key, value in packed.items()}
        return PreparedInput(batch, tuple(packed["inputs"].shape[-2:]))

    def _swap_red_and_blue(self, pixels: np.ndarray) -> np.ndarray:
        """Convert between RGB and the pipeline's order: BGR for every decoder except tifffile."""
        keeps_order = getattr(self.loader, "imdecode_backend", None) == "tifffile"
        return pixels if keeps_order or pixels.shape[2] != 3 else pixels[..., ::-1]

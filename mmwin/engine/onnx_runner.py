"""Run an exported ONNX file in MMEngine's test loop, in place of a PyTorch model."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from mmwin.engine.runner import Runner
from mmwin.images import read_image
from mmwin.models.restorers.restorer import Restorer
from mmwin.predict.backends.base import ModelOutputs
from mmwin.predict.backends.onnxruntime import OnnxRuntimeBackend
from mmwin.predict.restoration import RestorationInferencer
from mmwin.registry import RUNNERS, TRANSFORMS


class OnnxEvaluationBackend(OnnxRuntimeBackend):
    """Uses a detector's exported `score_thr`, since mAP needs the low-scoring detections."""

    def run(self, inputs: np.ndarray, score_thr: float | None = None) -> ModelOutputs:
        return super().run(inputs)


class OnnxModel(nn.Module):
    """Predicts each sample from its image file, exactly as `mmwin predict` does."""

    def __init__(self, backend: OnnxRuntimeBackend) -> None:
        super().__init__()
        score_thr = 0 if backend.task.name == "detection" else None
        self.inferencer = backend.task.get_inferencer_class()(backend, score_thr)

    def test_step(self, batch: dict[str, list]) -> list[Any]:
        for sample in batch["data_samples"]:
            pixels = self.inferencer.backend.read_image(Path(sample.img_path))
            result = self.inferencer.predict(pixels, self.inferencer.prepare(pixels))
            sample.update(result.to_metric_sample())
        return batch["data_samples"]


class OnnxRestorer(Restorer):
    """Restores the pipeline's float tensors, as a checkpoint is evaluated before quantization."""

    def __init__(self, backend: OnnxRuntimeBackend) -> None:
        test_config = RestorationInferencer(backend).test_config
        super().__init__(dict(type=nn.Identity), **asdict(test_config))
        self.backend = backend

    def run_network(self, images: np.ndarray) -> np.ndarray:
        return self.backend.run(images)["restored"]


@RUNNERS.register_module()
class OnnxRunner(Runner):
    """Tests the ONNX file `load_from` on `model.device`."""

    def build_model(self, model: Any) -> nn.Module:
        self.backend = OnnxEvaluationBackend(Path(self.cfg.load_from), model["device"])
        self.logger.info(f"Device: ONNX Runtime's {self.backend.model.get_providers()[0]}")
        return (OnnxModel if self.backend.task.has_classes else OnnxRestorer)(self.backend)

    def load_or_resume(self) -> None:
        meta = dict(score_thr=self.backend.settings.get("score_thr"))
        self.call_hook("after_load_checkpoint", checkpoint=dict(meta=meta))


@TRANSFORMS.register_module()
class LoadStoredImage:
    """Loads `img` with its stored bit depth and channels, for a file that has no `pixel_format`."""

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        image = read_image(results["img_path"]).astype(np.float32)
        return results | dict(img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])

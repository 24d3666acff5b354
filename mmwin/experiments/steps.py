"""Build a config's model with random weights, and its inference and training steps."""

from collections.abc import Callable
from contextlib import nullcontext
from copy import deepcopy
from types import SimpleNamespace
from typing import Any

import torch
from mmengine import Config
from mmengine.optim import build_optim_wrapper

from mmwin.config.utils import iter_dicts
from mmwin.engine import kernel_validation
from mmwin.engine.hooks.float32_boxes_hook import Float32BoxesHook
from mmwin.engine.optimizers import fused_step
from mmwin.errors import MmwinError
from mmwin.models import accelerate
from mmwin.models.compile import compile_blocks
from mmwin.tasks import Detection, get_task
from mmwin.zoo.cost import build_model

#: The optimizer wrapper that trains in each precision.
WRAPPER_TYPES = {
    "float32": "OptimWrapper",
    "bfloat16": "mmwin.BFloat16OptimWrapper",
    "float16": "AmpOptimWrapper",
}
WRAPPER_KEYS = ("optimizer", "constructor", "paramwise_cfg", "clip_grad")

#: A function of a batch, which it may modify.
Step = Callable[[dict[str, Any]], Any]


def build_random_model(
    cfg: Config, size: tuple[int, int], device: torch.device, precision: str
) -> Any:
    """Return the model as a run builds it, with a preprocessor that keeps images at `size`."""
    cfg = deepcopy(cfg)
    is_detector = isinstance(get_task(cfg), Detection)
    if preprocessor := cfg.model.get("data_preprocessor") or cfg.get("data_preprocessor"):
        cfg.model.data_preprocessor = preprocessor
        for node in iter_dicts(cfg.model.data_preprocessor):
            if node.get("size"):  # Training batches are padded to it.
                node["size"] = size
        if is_detector:  # mmdet's batch augmentations pad or resize.
            cfg.model.data_preprocessor.pop("batch_augments", None)
    torch.manual_seed(0)
    model: Any = accelerate(build_model(cfg, "cpu"))
    model.init_weights()
    if cfg.get("compile_blocks"):
        compile_blocks(model)
    if is_detector and precision != "float32":
        runner: Any = SimpleNamespace(model=model)
        Float32BoxesHook().before_run(runner)
    return model.to(device)


def build_inference_step(model: Any, device: torch.device, precision: str) -> Step:
    """Return a step that uploads, normalizes, predicts and post-processes a batch."""
    model.eval()

    def run_step(batch: dict[str, Any]) -> Any:
        dtype = getattr(torch, precision)
        autocast = nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)
        with torch.no_grad(), autocast:
            return model.test_step(batch)

    return run_step


def calibrate_score_threshold(model: Any, step: Step, batch: dict[str, Any]) -> int | None:
    """Lower an R-CNN's `score_thr` until `max_per_img` boxes pass, and return that count.

    With random weights no box passes, so the mask head and NMS would not be timed. A threshold of 0
    would give NMS every box of every class. Returns None for other models, which are not changed.
    """
    test_cfg = getattr(getattr(model, "roi_head", None), "test_cfg", None) or {}
    if "score_thr" not in test_cfg or not test_cfg.get("max_per_img"):
        return None
    test_cfg["score_thr"] = 0.0
    scores = [sample.pred_instances.scores for sample in step(batch) if "pred_instances" in sample]
    if scores and all(map(len, scores)):
        test_cfg["score_thr"] = min(float(values.min()) for values in scores) * (1 - 1e-4)
    return min(map(len, scores), default=None)


def build_training_optimizer(cfg: Config, model: Any, precision: str) -> Any:
    """Return the config's optimizer wrapper in `precision`, which steps after every batch.

    Its learning rate is 0, because a model without warm-up may diverge.
    """
    wrapper_cfg = deepcopy(cfg.get("optim_wrapper") or {})
    if "optimizer" not in wrapper_cfg:
        raise MmwinError("The config sets no optim_wrapper.optimizer. Add it, or skip training.")
    fused_step.enable_fused_kernel(wrapper_cfg["optimizer"])
    settings = {key: wrapper_cfg[key] for key in WRAPPER_KEYS if key in wrapper_cfg}
    wrapper = build_optim_wrapper(model, dict(settings, type=WRAPPER_TYPES[precision]))
    fused_step.merge_groups_during_step(wrapper.optimizer)
    for group in wrapper.optimizer.param_groups:
        group["lr"] = 0.0
    kernel_validation.select_training_backend(model, wrapper)
    return wrapper

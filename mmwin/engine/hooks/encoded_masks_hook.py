"""Validate and test an R-CNN without full-size masks, and score each batch during the next."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest.mock import patch

from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmwin.engine.hooks.output_readers import has_input_readers, has_output_readers
from mmwin.models.detectors.rcnn_tta import RCNNTTAModel
from mmwin.registry import HOOKS
from mmwin.utils.library_code import is_library_code
from mmwin.utils.model import unwrap_model


@HOOKS.register_module()
class EncodedMasksHook(Hook):
    """Passes an R-CNN's masks to the metrics as RLE, unless a metric or a hook may read bitmaps.

    The model is patched only during the loop's own steps, so any other call returns bitmaps.
    """

    priority = "LOWEST"  # Runs after the hooks that replace the model's methods.

    def __init__(self) -> None:
        self.loop_patches, self.step_patches = ExitStack(), ExitStack()
        self.create_step_patch: Callable[[], Any] | None = None

    def before_val(self, runner: Runner) -> None:
        self._start_loop(runner, "val")

    def before_test(self, runner: Runner) -> None:
        self._start_loop(runner, "test")

    def before_val_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if self.create_step_patch:
            self.step_patches.enter_context(self.create_step_patch())

    def after_val(self, runner: Runner) -> None:
        self.create_step_patch = None
        self.step_patches.close()
        self.loop_patches.close()

    before_test_iter, after_test = before_val_iter, after_val

    def _start_loop(self, runner: Runner, mode: str) -> None:
        from mmwin.models.detectors import rcnn_inference as rcnn

        self.after_val(runner)  # An earlier loop may have raised.
        model, loop = unwrap_model(runner.model), getattr(runner, f"{mode}_loop")
        is_tta = type(model) is RCNNTTAModel
        detector = model.module if is_tta else model
        step_methods = (model.val_step, model.test_step, detector.forward)
        if not (
            rcnn.is_supported_rcnn(detector)
            and detector.roi_head.with_mask
            and all(map(is_library_code, [*step_methods, *detector._forward_hooks.values()]))
        ):
            return
        as_rle = not _needs_bitmaps(runner, mode)
        if is_tta:
            name, method = "test_step", partial(model.test_step, as_rle=as_rle)
        else:
            name, method = "predict", partial(rcnn.predict_with_masks, model, as_rle=as_rle)
        self.create_step_patch = partial(patch.object, model, name, partial(self._run_step, method))
        if as_rle and detector.roi_head.test_cfg.mask_thr_binary > 0:
            _overlap_scoring(loop.evaluator, self.loop_patches)
            if not has_input_readers(runner, mode):
                _skip_true_masks(loop, self.loop_patches)

    def _run_step(self, method: Callable[..., Any], *args: Any) -> Any:
        self.step_patches.close()
        return method(*args)


def _needs_bitmaps(runner: Runner, mode: str) -> bool:
    from mmwin.evaluation.metrics.coco import CocoMetric
    from mmwin.evaluation.metrics.dump_results import DumpDetResults

    metrics = getattr(runner, f"{mode}_loop").evaluator.metrics
    return (
        any(type(metric) not in (CocoMetric, DumpDetResults) for metric in metrics)
        or has_output_readers(runner, mode)
        # mmdet's visualization hooks read the outputs only if `draw` is set.
        or any(getattr(hook, "draw", False) for hook in runner.hooks)
    )


def _overlap_scoring(evaluator: Any, stack: ExitStack) -> None:
    """Run `evaluator.process` in a thread, one batch at a time, until `stack` closes."""
    executor = stack.enter_context(ThreadPoolExecutor(1, "mmwin-evaluator"))
    process, evaluate = evaluator.process, evaluator.evaluate
    pending: list[Future[None]] = []

    def wait_for_batch() -> None:
        if pending:
            pending.pop().result()

    def submit_batch(*args: Any, **kwargs: Any) -> None:
        wait_for_batch()
        pending.append(executor.submit(process, *args, **kwargs))

    def evaluate_all(size: int) -> dict[str, Any]:
        wait_for_batch()
        return evaluate(size)

    stack.enter_context(patch.multiple(evaluator, process=submit_batch, evaluate=evaluate_all))


def _skip_true_masks(loop: Any, stack: ExitStack) -> None:
    """Do not rasterize the ground truth's masks where the metrics read an annotation file."""
    from mmcv.transforms import TestTimeAug
    from mmdet.datasets.transforms import LoadAnnotations

    if any(getattr(metric, "_coco_api", True) is None for metric in loop.evaluator.metrics):
        return
    pipeline = getattr(loop.dataloader.dataset, "pipeline", None)
    transforms = list(getattr(pipeline, "transforms", ()))
    for wrapper in [transform for transform in transforms if type(transform) is TestTimeAug]:
        transforms += [transform for view in wrapper.subroutines for transform in view.transforms]
    if all(is_library_code(type(transform)) for transform in transforms):
        for transform in transforms:
            if isinstance(transform, LoadAnnotations):
                stack.enter_context(patch.object(transform, "with_mask", False))

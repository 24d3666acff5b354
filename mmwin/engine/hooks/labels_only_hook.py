"""Validate and test a segmentor without full-resolution logits, as `mmwin predict` does."""

from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmwin.engine.hooks.output_readers import has_output_readers
from mmwin.ops import fused
from mmwin.registry import HOOKS
from mmwin.utils.model import unwrap_model


@HOOKS.register_module()
class LabelsOnlyHook(Hook):
    """Skips a segmentor's full-resolution logits, unless a metric or a hook may read them."""

    def before_val(self, runner: Runner) -> None:
        self._patch_predict(runner, "val")

    def before_test(self, runner: Runner) -> None:
        self._patch_predict(runner, "test")

    def after_val(self, runner: Runner) -> None:
        self.exit_stack.close()

    after_test = after_val

    def _patch_predict(self, runner: Runner, mode: str) -> None:
        from mmseg.evaluation import IoUMetric
        from mmseg.models import EncoderDecoder

        from mmwin.predict.backends.pytorch.segmentation import predict_labels

        self.exit_stack, model = ExitStack(), unwrap_model(runner.model)
        evaluator = getattr(runner, f"{mode}_loop").evaluator
        if (
            fused.is_unmodified(model, EncoderDecoder)
            and all(type(metric) is IoUMetric for metric in evaluator.metrics)
            and not has_output_readers(runner, mode)
        ):
            self.exit_stack.enter_context(
                patch.object(model, "predict", partial(predict_labels, model))
            )

"""Store the best score threshold of the validation in each checkpoint."""

from pathlib import Path

import torch
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmwin.compat import unpickling
from mmwin.registry import HOOKS
from mmwin.utils.output_ownership import write_atomically


@HOOKS.register_module()
class ThresholdHook(Hook):
    """Stores the latest validation's best threshold in each checkpoint, as `meta["score_thr"]`."""

    score_thr: float | None = None
    validated_iter: int | None = None

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if runner.cfg.get("resume"):
            self.score_thr = checkpoint.get("meta", {}).get("score_thr")

    @master_only
    def after_val_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        for metric in runner.val_evaluator.metrics:
            if getattr(metric, "has_curves", False):
                self.score_thr, self.validated_iter = metric.find_best_threshold(), runner.iter

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if self.score_thr is not None:
            checkpoint["meta"]["score_thr"] = self.score_thr

    @master_only
    def after_train(self, runner: Runner) -> None:
        """Add the threshold to the last checkpoint, which MMEngine saved before validating."""
        path = Path(runner.message_hub.get_info("last_ckpt") or "")
        if self.score_thr is None or self.validated_iter != runner.iter or not path.is_file():
            return
        checkpoint = unpickling.load(path)
        if checkpoint["meta"].get("iter") == runner.iter:
            self.before_save_checkpoint(runner, checkpoint)
            with write_atomically(
                path, "The checkpoint is intact, but has no score_thr.", sync=True
            ) as partial_path:
                torch.save(checkpoint, partial_path)

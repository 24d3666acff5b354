"""MMEngine's early stopping, on the metric that selects the best checkpoint."""

from typing import Any

from mmengine import hooks
from mmengine.runner import Runner

from mmwin.errors import MmwinError
from mmwin.registry import HOOKS

STATE_KEY = "early_stopping"  # in the message hub, which every checkpoint saves
#: With 0, MMEngine would count an equal score as an improvement.
MIN_DELTA = 1e-9


@HOOKS.register_module()
class EarlyStoppingHook(hooks.EarlyStoppingHook):
    """Takes the arguments of MMEngine's hook, and restores its state when a run resumes.

    `monitor` and `rule` default to the checkpoint hook's `save_best` and `rule`. Without
    `save_best`, the first validation metric is monitored.
    """

    def __init__(
        self,
        monitor: str = "auto",
        rule: str | None = None,
        min_delta: float = MIN_DELTA,
        **kwargs: Any,
    ) -> None:
        self.arguments = dict(kwargs, rule=rule, min_delta=min_delta)
        super().__init__(monitor, **dict(self.arguments, rule=rule or "greater"))

    def before_run(self, runner: Runner) -> None:
        """Do nothing. MMEngine's hook builds the training loop here, also in a test run."""

    def before_train(self, runner: Runner) -> None:
        if runner.val_loop is None:
            raise MmwinError(
                "Early stopping needs validation, which this run lacks. Add a validation split, "
                "or remove --early-stop or the config's EarlyStoppingHook."
            )

    def after_val_epoch(self, runner: Runner, metrics: dict[str, Any]) -> None:
        if not metrics:
            return
        self._select_metric(runner, metrics)
        state = runner.message_hub.get_info(STATE_KEY, {})
        if state.get("monitor") == self.monitor:
            self.best_score, self.wait_count = state["best_score"], state["wait_count"]
        super().after_val_epoch(runner, metrics)
        state = dict(
            monitor=self.monitor, best_score=float(self.best_score), wait_count=self.wait_count
        )
        runner.message_hub.update_info(STATE_KEY, state)

    def _select_metric(self, runner: Runner, metrics: dict[str, Any]) -> None:
        """Initialize the base class with the resolved `monitor` and `rule`."""
        rules = {
            name: rule
            for hook in runner.hooks
            if isinstance(hook, hooks.CheckpointHook) and hook.save_best
            for name, rule in zip(hook.key_indicators, hook.rules, strict=True)
            if name != "auto"
        }
        monitor = next(iter(rules or metrics)) if self.monitor == "auto" else self.monitor
        rule = self.arguments["rule"] or rules.get(monitor)
        if not rule and monitor.startswith(("PSNR", "SSIM")):
            rule = "greater"
        try:
            super().__init__(monitor, **dict(self.arguments, rule=rule))
        except ValueError as error:
            raise MmwinError(
                f"Early stopping cannot infer whether a greater {monitor} is better. Set "
                "default_hooks.early_stopping.rule to greater or less."
            ) from error

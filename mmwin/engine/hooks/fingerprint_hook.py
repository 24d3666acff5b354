"""Propagate the fingerprints of the images on which a run's initial weights were trained."""

from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmwin.data.inspection.holdout import VERSION, VERSION_KEY, get_trained_fingerprints
from mmwin.data.inspection.provenance import read_initial_dataset_meta
from mmwin.registry import HOOKS


@HOOKS.register_module()
class FingerprintHook(Hook):
    """Copies the initial weights' fingerprints into the checkpoints of a run without `--data`."""

    def __init__(self) -> None:
        self.fingerprints: set[str] = set()

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self.fingerprints |= get_trained_fingerprints(
            checkpoint.get("meta", {}).get("dataset_meta") or {}
        )

    def before_train(self, runner: Runner) -> None:
        if not runner.cfg.get("resume"):
            self.fingerprints |= get_trained_fingerprints(read_initial_dataset_meta(runner.cfg))

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        dataset_meta = dict(checkpoint["meta"].get("dataset_meta") or {})
        if "fingerprints" not in dataset_meta:
            dataset_meta[VERSION_KEY] = VERSION
        fingerprints = " ".join(sorted(self.fingerprints | get_trained_fingerprints(dataset_meta)))
        checkpoint["meta"]["dataset_meta"] = dict(dataset_meta, fingerprints=[fingerprints])

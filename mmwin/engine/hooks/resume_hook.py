"""Save and restore the state, beyond MMEngine's, that loading and exact resuming require."""

import json
import math
import warnings
from typing import Any

from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import EpochBasedTrainLoop, Runner

from mmwin import __version__
from mmwin.checkpoints import CheckpointMetadata, parse_checkpoint_metadata
from mmwin.checkpoints.loader import get_full_state_dict
from mmwin.config.utils import find_by_type, get_by_path
from mmwin.engine.accumulation import (
    average_pending_gradients,
    get_accumulation_count,
    has_unaveraged_gradients,
    restore_pending_gradients,
)
from mmwin.engine.hooks.curves_hook import METRIC_HISTORY_KEY
from mmwin.engine.loops import BATCHES_DONE_KEY
from mmwin.errors import MmwinError, format_items
from mmwin.ops import autotune
from mmwin.registry import HOOKS
from mmwin.utils.model import unwrap_model


@HOOKS.register_module()
class ResumeHook(Hook):
    """Adds state to a checkpoint on save, and validates it against the run on resume."""

    priority = "HIGHEST"

    # Only rank 0 runs `before_save_checkpoint`, so the ranks exchange gradients ahead of it.
    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        if any(
            isinstance(hook, CheckpointHook)
            and not hook.by_epoch
            and hook.every_n_train_iters(runner, hook.interval, hook.save_begin)
            for hook in runner.hooks
        ):
            average_pending_gradients(runner)

    def after_train_epoch(self, runner: Runner) -> None:
        average_pending_gradients(runner)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        model, meta = unwrap_model(runner.model), checkpoint["meta"]
        if not all(parameter.isfinite().all() for parameter in model.parameters()):
            raise MmwinError(
                f"The weights are not finite at iteration {meta['iter']}, so they "
                f"were not saved. The checkpoints in {runner.work_dir} are intact. "
                "Lower the learning rate or set optim_wrapper.clip_grad."
            )
        meta["mmwin_version"] = __version__
        state_dict = checkpoint["state_dict"]
        state_dict.update(
            {k: v.cpu() for k, v in get_full_state_dict(model).items() if k not in state_dict}
        )
        if "optimizer" in checkpoint:
            meta.update(
                schedule=_serialize_schedule(runner), batch_size=_get_global_batch_size(runner)
            )
            meta["accumulative_counts"] = get_accumulation_count(runner)
            meta["speed_choices"] = autotune.get_selections()
            pending_gradients = {
                k: p.grad.cpu() for k, p in model.named_parameters() if p.grad is not None
            }
            if pending_gradients:  # in the middle of gradient accumulation
                checkpoint["gradients"] = pending_gradients
                if has_unaveraged_gradients(runner):
                    runner.logger.warning(
                        f"The checkpoint of iteration {meta['iter']} holds the accumulated "
                        "gradients of rank 0 only. Before a custom hook saves, call "
                        "mmwin.engine.accumulation.average_pending_gradients on every rank."
                    )

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if not runner._resume:
            return
        metadata = parse_checkpoint_metadata(checkpoint, runner._load_from)
        if "optimizer" not in checkpoint or "message_hub" not in checkpoint:
            raise MmwinError(
                f"{metadata.source} holds weights but no optimizer state, so no run can resume "
                "from it. Start a new run from these weights with --load-from."
            )
        metadata.meta.pop("config", None)  # MMEngine would execute it.
        _require_same_classes(runner, metadata)
        autotune.set_selections(metadata.meta.get("speed_choices", {}))
        saved_iteration = metadata.meta["iter"]
        is_rescaled = _rescale_iteration(
            runner, metadata, checkpoint["message_hub"]["runtime_info"]
        )
        if is_rescaled and "steps" in (ema_state := checkpoint.get("ema_state_dict", {})):
            iteration_ratio = metadata.meta["iter"] / saved_iteration
            ema_state["steps"] = (ema_state["steps"] * iteration_ratio).ceil().long()
        state_dict = checkpoint["state_dict"]
        # Before 0.2.0, checkpoints omitted LoRA's frozen weights, which `init_cfg` loads.
        pretrained = find_by_type(runner.cfg.get("model"), "Pretrained")
        for name, parameter in unwrap_model(runner.model).named_parameters():
            if name not in state_dict and not parameter.requires_grad and pretrained:
                continue
            if name not in state_dict or state_dict[name].shape != parameter.shape:
                raise MmwinError(
                    f"{metadata.source} is from another model: its {name} is missing or has "
                    "a different shape. Resume with the config and flags of the run that saved it."
                )
        if "gradients" in checkpoint:
            restore_pending_gradients(runner, checkpoint, _compute_batch_ratio(runner, metadata))
        schedule = _serialize_schedule(runner)
        if is_rescaled or metadata.meta.get("schedule", schedule) != schedule:
            runner.logger.info("The schedule has changed since the checkpoint. Using the new one.")
            _fast_forward_schedulers(runner, checkpoint)
        # Select the kernel for this machine.
        if optimizer := getattr(runner.optim_wrapper, "optimizer", None):
            kernel_options = {
                k: v for k, v in optimizer.defaults.items() if k in ("fused", "foreach")
            }
            for group in checkpoint["optimizer"]["param_groups"]:
                group.update(kernel_options)


def _get_global_batch_size(runner: Runner) -> int:
    """Return the number of samples per iteration, summed over all ranks."""
    return runner.train_dataloader.batch_sampler.batch_size * runner.world_size


def _compute_batch_ratio(runner: Runner, metadata: CheckpointMetadata) -> float:
    """Return the samples per optimizer step of the saved run, divided by those of this run."""
    batch_size = _get_global_batch_size(runner)
    saved_count = metadata.meta.get("accumulative_counts") or get_by_path(
        metadata.parse_config("optim_wrapper"), "optim_wrapper.accumulative_counts"
    )
    accumulation_count = get_accumulation_count(runner)
    return (
        metadata.meta.get("batch_size", batch_size)
        * (saved_count or accumulation_count)
        / (batch_size * accumulation_count)
    )


def _require_same_classes(runner: Runner, metadata: CheckpointMetadata) -> None:
    metainfo = getattr(runner.train_dataloader.dataset, "metainfo", None) or {}
    saved_classes = metadata.classes
    current_classes = [str(name) for name in metainfo.get("classes") or ()]
    if saved_classes and current_classes and saved_classes != current_classes:
        names_by_change = {
            "new": [name for name in current_classes if name not in saved_classes],
            "gone": [name for name in saved_classes if name not in current_classes],
        }
        changes = "; ".join(
            f"{label}: {format_items(names)}" for label, names in names_by_change.items() if names
        )
        changes = changes or f"their order was {format_items(saved_classes, 8)}"
        raise MmwinError(
            f"The classes have changed since {metadata.source} was saved "
            f"({changes}), so it cannot be resumed. "
            "Restore them, or fine-tune it in another --work-dir with --load-from."
        )


def _rescale_iteration(
    runner: Runner, metadata: CheckpointMetadata, runtime_info: dict[str, Any]
) -> bool:
    """Convert the checkpoint's iteration to this run's epoch length. Return whether it changed."""
    meta = metadata.meta
    saved_iteration = meta["iter"]
    if isinstance(runner.train_loop, EpochBasedTrainLoop):
        if not runtime_info.get("max_epochs"):
            raise MmwinError(f"{metadata.source} is from a run counted in iterations, not epochs.")
        epoch_length = len(runner.train_dataloader)
        factor = epoch_length * runtime_info["max_epochs"] / runtime_info["max_iters"]
        runtime_info[BATCHES_DONE_KEY] = min(
            epoch_length, round(runtime_info.get(BATCHES_DONE_KEY, 0) * factor)
        )
        meta["iter"] = meta["epoch"] * epoch_length + runtime_info[BATCHES_DONE_KEY]
    # With equal `max_iters`, the iteration is the same fraction of the run.
    elif runtime_info.get("max_iters") != runner.max_iters:
        sample_count = len(runner.train_dataloader.dataset)
        batch_size = _get_global_batch_size(runner)
        saved_batch_size = meta.get("batch_size") or runner.world_size * (
            get_by_path(metadata.parse_config("train_dataloader"), "train_dataloader.batch_size")
            or 0
        )
        factor = math.ceil(sample_count / batch_size) / math.ceil(
            sample_count / (saved_batch_size or batch_size)
        )
        meta["iter"] = round(saved_iteration * factor)
    if meta["iter"] == saved_iteration:
        return False
    runner.logger.info(
        f"The number of batches per epoch has changed, so iteration {saved_iteration:,} of the "
        f"checkpoint becomes iteration {meta['iter']:,} of {runner.max_iters:,}."
    )
    runtime_info[METRIC_HISTORY_KEY] = {
        round(iteration * factor): row
        for iteration, row in runtime_info.get(METRIC_HISTORY_KEY, {}).items()
    }
    return True


def _serialize_schedule(runner: Runner) -> str:
    """Return, as JSON, every setting that determines the learning rate at each iteration."""
    cfg = runner.cfg
    settings = [cfg.get(key) for key in ("param_scheduler", "auto_scale_lr")]
    if get_by_path(cfg, "auto_scale_lr.enable"):
        settings += [_get_global_batch_size(runner), cfg.optim_wrapper.get("accumulative_counts")]
    optimizer = [cfg.optim_wrapper.get(key) for key in ("optimizer", "paramwise_cfg")]
    return json.dumps([runner.max_iters, *settings, *optimizer], sort_keys=True, default=str)


def _fast_forward_schedulers(runner: Runner, checkpoint: dict) -> None:
    """Step the new schedulers to the checkpoint's iteration, and store their state in it."""
    schedulers = runner.param_schedulers or []
    by_epoch = isinstance(runner.train_loop, EpochBasedTrainLoop)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about stepping a scheduler before the optimizer
        for iteration in range(1, checkpoint["meta"]["iter"] + 1):
            epoch = iteration / len(runner.train_dataloader)
            is_epoch_end = by_epoch and epoch.is_integer() and epoch <= checkpoint["meta"]["epoch"]
            for scheduler in schedulers:
                if is_epoch_end or not scheduler.by_epoch:
                    scheduler.step()
    checkpoint["param_schedulers"] = [scheduler.state_dict() for scheduler in schedulers]
    saved_state = {
        k: v for k, v in checkpoint["optimizer"].items() if k in ("state", "loss_scaler")
    }
    checkpoint["optimizer"] = runner.optim_wrapper.state_dict() | saved_state

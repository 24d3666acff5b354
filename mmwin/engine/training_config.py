"""Resolve the config of a training run."""

from contextlib import suppress

from mmengine import Config

from mmwin.checkpoints import CheckpointMetadata, read_checkpoint_metadata
from mmwin.checkpoints.config_diff import plan_checkpoint_settings
from mmwin.checkpoints.metadata import UnsafeConfigError
from mmwin.config.changes import ConfigPlan, Priority, apply_plan
from mmwin.config.data_paths import require_data
from mmwin.config.learning_rate import LEARNING_RATE_KEY
from mmwin.config.utils import get_by_path
from mmwin.data.configure import plan_data_changes
from mmwin.engine import launch, precision, work_directory
from mmwin.engine.hooks.checkpoint_hook import find_last_checkpoint
from mmwin.engine.initial_weights import get_pretrained_url, set_initial_weights
from mmwin.engine.options import TrainingOptions
from mmwin.engine.run_config import create_config_plan
from mmwin.engine.run_options import apply_run_options
from mmwin.errors import InvalidArgumentError


def plan_training_options(options: TrainingOptions) -> ConfigPlan:
    """Load the config, and plan the options that need no data and write no file."""
    plan = create_config_plan(options)
    cfg = plan.draft
    launch.require_sections(cfg, *launch.TRAINING_SECTIONS)
    _plan_learning_rate_options(plan, options)
    # The config saved by a resumed run has `resume=True`, which these options override.
    if cfg.get("resume") and (options.overwrite or options.pretrained or options.load_from):
        cfg.resume, cfg.load_from = False, options.cfg_options.get("load_from")
        plan.record("the options start a new run", Priority.OPTION)
    if options.pretrained or options.load_from:
        set_initial_weights(
            cfg, options.pretrained, options.load_from or options.cfg_options.get("load_from")
        )
        plan.record("--load-from" if options.load_from else "--pretrained", Priority.OPTION)
    for name in ("seed", "early_stop", "logger"):
        apply_run_options(cfg, **{name: getattr(options, name)}, validate=not options.no_validate)
        plan.record(f"--{name.replace('_', '-')}", Priority.OPTION)
    if options.data is None:
        require_data(cfg, *(["train"] if options.no_validate else ["train", "val"]))
    return plan


def resolve_training_config(
    plan: ConfigPlan, options: TrainingOptions, *, is_dry_run: bool = False
) -> Config:
    """Plan the changes for the data and for the resumed run, apply `plan`, and return its config.

    With `is_dry_run`, the checkpoints of a previous run in the work directory are no error.
    """
    cfg = plan.draft
    resume = bool(options.resume or cfg.get("resume"))
    resume_path = options.resume if isinstance(options.resume, str) else None
    if not options.resume:
        resume_path = cfg.get("load_from")
    if not (options.overwrite or is_dry_run):  # before the dataset inspection, which is slow
        work_directory.require_no_previous_run(cfg.work_dir, resume, resume_path)
    metadata = _read_resumed_metadata(plan, resume_path) if resume else None

    if options.data is not None and not (options.pretrained or options.load_from):
        _plan_published_weights(plan, is_resumed=metadata is not None)
    plan_data_changes(
        plan,
        options.data,
        epochs=options.epochs,
        batch_size=options.batch_size,
        image_size=options.image_size,
        resumed=metadata.dataset_meta if metadata else None,
    )
    if metadata:
        plan_checkpoint_settings(plan, metadata, test_settings=False)
        cfg.resume, cfg.load_from = True, resume_path
        plan.record("--resume", Priority.STRUCTURAL)
    if options.no_validate:
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
        plan.record("--no-validate", Priority.STRUCTURAL)
    _plan_precision(plan, options, metadata)
    return apply_plan(plan)


def _plan_learning_rate_options(plan: ConfigPlan, options: TrainingOptions) -> None:
    cfg = plan.draft
    scaling = cfg.get("auto_scale_lr") or {}
    if options.lr:
        if get_by_path(cfg, LEARNING_RATE_KEY) is None or LEARNING_RATE_KEY in options.cfg_options:
            raise InvalidArgumentError(
                f"`lr` needs a config with {LEARNING_RATE_KEY}, and no other value for it."
            )
        cfg.optim_wrapper.optimizer.lr = options.lr
        if scaling.get("enable"):
            scaling["enable"] = False
        plan.record("--lr", Priority.OPTION)
        plan.explicit_keys.add_overrides({LEARNING_RATE_KEY: options.lr})
    if options.auto_scale_lr:
        if "base_batch_size" not in scaling:
            raise InvalidArgumentError(
                f"`auto_scale_lr` needs the batch size that {cfg.filename} was tuned for. "
                "Add --cfg-options auto_scale_lr.base_batch_size=N."
            )
        scaling["enable"] = True
        plan.record("--auto-scale-lr", Priority.OPTION)


def _read_resumed_metadata(plan: ConfigPlan, resume_path: str | None) -> CheckpointMetadata | None:
    cfg = plan.draft
    if not (checkpoint := resume_path or find_last_checkpoint(cfg.work_dir)):
        plan.messages.append(
            f"{cfg.work_dir} holds no checkpoint to resume from, so training starts afresh."
        )
        return None
    metadata = read_checkpoint_metadata(checkpoint)
    with suppress(UnsafeConfigError):
        plan.resumed_schedulers = metadata.parse_config("param_scheduler").get("param_scheduler")
    if not metadata.version:
        cfg.fine_tuning = None
        cfg.optim_wrapper.setdefault("accumulative_counts", 1)
        plan.record("the resumed run used the recipe's rate, without accumulation")
    return metadata


def _plan_published_weights(plan: ConfigPlan, is_resumed: bool) -> None:
    if weights := get_pretrained_url(plan.draft):
        set_initial_weights(plan.draft, None, weights)
        if plan.record("--data starts from the authors' model", is_atomic=True) and not is_resumed:
            plan.messages.append(
                f"Weights: the authors' whole model, {weights}. --pretrained overrides it."
            )


def _plan_precision(
    plan: ConfigPlan, options: TrainingOptions, resumed: CheckpointMetadata | None
) -> None:
    message = precision.configure_precision(
        plan.draft,
        options.amp,
        has_custom_data=options.data is not None,
        is_wrapper_explicit="optim_wrapper.type" in plan.explicit_keys,
        resumed=resumed,
    )
    plan.record("box operations need float32", Priority.STRUCTURAL, key="custom_hooks")
    plan.record("the run's precision", Priority.DEFAULT if options.amp is None else Priority.OPTION)
    plan.messages.append(message)

"""Resolve the config that evaluates a checkpoint or an ONNX file."""

import re
from dataclasses import replace
from pathlib import Path

from mmengine import Config

from mmwin.checkpoints import CheckpointMetadata, embedded_config, read_checkpoint_metadata
from mmwin.checkpoints.config_diff import plan_checkpoint_settings
from mmwin.config.changes import ConfigPlan, Priority, apply_plan
from mmwin.config.utils import get_by_path
from mmwin.data.configure import plan_data_changes
from mmwin.engine.evaluation_outputs import configure_evaluation_outputs
from mmwin.engine.initial_weights import remove_pretrained_weights
from mmwin.engine.options import EvaluationOptions
from mmwin.engine.run_config import create_config_plan
from mmwin.engine.tta import enable_tta
from mmwin.errors import InvalidArgumentError

ONNX_FIXED_KEY_PATTERN = re.compile(
    r"^(model|data_preprocessor|tta_|load_from|compile|env_cfg.device)|pipeline"
)
"""Config keys that cannot affect an ONNX file."""


def is_onnx_file(checkpoint: str) -> bool:
    return checkpoint.lower().endswith(".onnx")


def resolve_evaluation_config(options: EvaluationOptions) -> Config:
    """Return the config of the test run that `options` describe."""
    if is_onnx_file(options.checkpoint):
        return _resolve_onnx_config(options)
    if options.config is not None:
        plan = create_config_plan(options)
        _plan_trained_settings(plan, read_checkpoint_metadata(options.checkpoint), options)
    else:
        plan = create_config_plan(options, _load_embedded_config(options))
    plan.draft.load_from = options.checkpoint
    plan.record("the checkpoint to test", Priority.OPTION)
    _plan_data(plan, options)
    _plan_outputs(plan, options)
    if options.tta:
        enable_tta(plan.draft)
        plan.record("--tta", Priority.STRUCTURAL)
    return apply_plan(plan)


def _plan_data(plan: ConfigPlan, options: EvaluationOptions) -> None:
    plan_data_changes(
        plan,
        options.data,
        batch_size=options.batch_size,
        image_size=options.image_size,
        training=False,
    )


def _plan_outputs(plan: ConfigPlan, options: EvaluationOptions) -> None:
    configure_evaluation_outputs(plan.draft, options.show_dir, options.out)
    plan.record("the test's outputs", Priority.STRUCTURAL)


def _resolve_onnx_config(options: EvaluationOptions) -> Config:
    from mmwin.engine.onnx_config import attach_onnx_runner, build_test_config

    _validate_onnx_options(options)
    path = Path(options.checkpoint)
    # PyTorch only loads labels and computes metrics.
    plan = create_config_plan(
        replace(options, device="cpu"), build_test_config(path, options.device)
    )
    _plan_data(plan, options)
    attach_onnx_runner(plan.draft, path, options.device)
    plan.record("ONNX Runtime runs the model", Priority.STRUCTURAL)
    _plan_outputs(plan, options)
    return apply_plan(plan)


def _validate_onnx_options(options: EvaluationOptions) -> None:
    is_set_by_name = {
        f"the config {getattr(options.config, 'filename', options.config)}": options.config,
        "`tta`": options.tta,
        "`image_size`": options.image_size,
        "`batch_size`": options.batch_size not in (None, 1),
        "`compile`": options.compile,
        "`launcher`": options.launcher != "none",
    }
    is_set_by_name |= {
        f"`cfg_options` {key}": ONNX_FIXED_KEY_PATTERN.search(key) for key in options.cfg_options
    }
    if unsupported := [name for name, is_set in is_set_by_name.items() if is_set]:
        raise InvalidArgumentError(
            f"{options.checkpoint} is an ONNX file, which runs as exported on one image at a time. "
            f"Remove {', '.join(unsupported)}, or test its checkpoint."
        )
    if options.data is None:
        raise InvalidArgumentError(
            f"{options.checkpoint} contains no dataset path. Specify one with `data` DIR."
        )


def _load_embedded_config(options: EvaluationOptions) -> Config:
    if options.data is None:
        raise InvalidArgumentError("Specify `data` DIR, or give a config before the checkpoint.")
    metadata = read_checkpoint_metadata(options.checkpoint)
    cfg = embedded_config.build_test_config(metadata)
    if options.tta:
        cfg.update(embedded_config.build_tta_config(metadata).to_dict())
    cfg.work_dir = str(Path("work_dirs", f"test_{Path(options.checkpoint).stem}"))
    return cfg


def _plan_trained_settings(
    plan: ConfigPlan, metadata: CheckpointMetadata, options: EvaluationOptions
) -> None:
    """Restore the settings that the checkpoint was trained with, except the explicit ones."""
    cfg = plan.draft
    configured_loader = get_by_path(cfg, "test_dataloader")
    if plan_checkpoint_settings(plan, metadata, test_settings=True):
        plan.messages.append(
            "To test another value, give it in --cfg-options, or use --image-size."
        )
    is_resized = get_by_path(cfg, "test_dataloader") != configured_loader
    if options.tta and options.data and is_resized and _has_recipe_tta(plan):
        cfg.tta_pipeline = embedded_config.build_tta_config(metadata).tta_pipeline
        plan.record("the checkpoint was trained at this size")
    if metadata.version:
        # A wrapper such as LoRAModel would download the pretrained weights in its constructor.
        remove_pretrained_weights(cfg.model)
        plan.record("the checkpoint has all the weights", Priority.STRUCTURAL)


def _has_recipe_tta(plan: ConfigPlan) -> bool:
    """Return whether `tta_pipeline` comes with the recipe, and not from a file that adds it."""
    return "tta_pipeline" not in plan.explicit_keys and any(
        file.is_packaged and {"tta_pipeline", "test_dataloader"} <= file.values.keys()
        for file in plan.explicit_keys.files
    )

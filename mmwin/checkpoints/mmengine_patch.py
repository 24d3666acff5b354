"""Patch MMEngine to load checkpoints through mmwin.

Every file is then read safely, and may be in safetensors format or on the Hugging Face Hub. Weights
are remapped only for models that contain an mmwin backbone. Other models load unchanged.
"""

import inspect
import re
import sys
from collections.abc import Iterable
from typing import Any

from mmengine.optim import BaseOptimWrapper
from mmengine.runner import BaseLoop, CheckpointLoader, Runner
from mmengine.runner.checkpoint import _load_checkpoint_to_model as upstream_load_to_model
from torch import nn

from mmwin.checkpoints import io
from mmwin.checkpoints.io import Checkpoint, StateDict
from mmwin.checkpoints.loader import StateDictLoader, find_mmwin_backbones
from mmwin.checkpoints.metadata import parse_checkpoint_metadata
from mmwin.checkpoints.migration import SETTINGS_KEY
from mmwin.config.utils import normalize_config
from mmwin.utils.model import unwrap_model

upstream_load_to_runner = Runner.load_checkpoint
upstream_save_from_runner = Runner.save_checkpoint

KeyRevisions = Iterable[tuple[str, str]]

# Modules that are imported later get the replacement from the first of these.
PATCHED_MODULES = (
    "mmengine.runner.checkpoint",
    "mmengine.runner.runner",
    "mmengine.infer.infer",
    "mmdet.apis.det_inferencer",
    "mmseg.apis.mmseg_inferencer",
)


def install_loaders() -> None:
    """Replace the file readers, `_load_checkpoint_to_model` and the `Runner`'s load and save."""
    CheckpointLoader.register_scheme("", io.load_from_local, force=True)
    CheckpointLoader.register_scheme(["http://", "https://"], io.load_from_http, force=True)
    CheckpointLoader.register_scheme("hf://", io.load_from_hub, force=True)
    Runner.load_checkpoint = load_to_runner
    Runner.save_checkpoint = save_from_runner
    for name in sys.modules.keys() & PATCHED_MODULES:
        vars(sys.modules[name])["_load_checkpoint_to_model"] = load_to_model


def load_to_model(
    model: nn.Module,
    checkpoint: Checkpoint,
    strict: bool = False,
    logger: Any = None,
    revise_keys: KeyRevisions = ((r"^module\.", ""),),
) -> Checkpoint:
    """Load weights for `load_checkpoint`, upstream inference and a whole model's `init_cfg`."""
    if not find_mmwin_backbones(model):
        return upstream_load_to_model(model, checkpoint, strict, logger, revise_keys)
    source = "the checkpoint"  # MMEngine has already logged the path.
    checkpoint = io.normalize_checkpoint(checkpoint, source)
    metadata = parse_checkpoint_metadata(checkpoint, source)
    is_initializing = hasattr(model, "_params_init_info")  # exists only during init_weights()
    state = _revise_keys(checkpoint["state_dict"], revise_keys)
    StateDictLoader(model, state, metadata, fine_tuning=is_initializing).load(strict)
    return checkpoint


def is_training(runner: Runner) -> bool:
    """Return whether `runner.train()` was called. Until then, its loop is a config."""
    if isinstance(runner._test_loop, BaseLoop):  # A hook may have built the training loop too.
        return isinstance(runner.optim_wrapper, BaseOptimWrapper)
    return isinstance(runner._train_loop, BaseLoop)


def load_to_runner(
    runner: Runner,
    filename: str,
    map_location: Any = "cpu",
    strict: bool = False,
    revise_keys: KeyRevisions = ((r"^module\.", ""),),
) -> Checkpoint:
    """Load `load_from` for training or testing. Hooks receive the remapped weights."""
    if runner._resume or not find_mmwin_backbones(runner.model):
        return upstream_load_to_runner(runner, filename, map_location, strict, revise_keys)
    is_fine_tuning = is_training(runner)
    checkpoint = io.read_checkpoint(filename, map_location, mmap=not is_fine_tuning)
    state = _revise_keys(checkpoint["state_dict"], revise_keys)
    metadata = parse_checkpoint_metadata(checkpoint, filename)
    loader = StateDictLoader(runner.model, state, metadata, fine_tuning=is_fine_tuning)
    if is_fine_tuning or loader.adaptations or loader.state.keys() != state.keys():
        # An EMA hook would swap in this entry: the weights before averaging, not remapped.
        checkpoint.pop("ema_state_dict", None)
    checkpoint["state_dict"] = loader.state
    runner.call_hook("after_load_checkpoint", checkpoint=checkpoint)
    loader.state = checkpoint["state_dict"]
    loader.load(strict)
    runner._has_loaded = True
    return checkpoint


def save_from_runner(runner: Runner, *args: Any, **kwargs: Any) -> None:
    """Save a checkpoint whose `meta` records the `function_settings` of each mmwin backbone."""
    call = inspect.signature(upstream_save_from_runner).bind(runner, *args, **kwargs)
    backbones = find_mmwin_backbones(unwrap_model(runner.model))
    if record := {prefix: dict(module.function_settings) for prefix, module in backbones.items()}:
        meta = call.arguments.get("meta") or {}
        call.arguments["meta"] = {**meta, SETTINGS_KEY: normalize_config(record)}
    upstream_save_from_runner(*call.args, **call.kwargs)


def _revise_keys(state: StateDict, revisions: KeyRevisions) -> StateDict:
    """Apply MMEngine's `revise_keys` in place, which keeps the state's `_metadata`."""
    for pattern, replacement in revisions:
        renamed = {re.sub(pattern, replacement, key): tensor for key, tensor in state.items()}
        state.clear()
        state.update(renamed)
    return state

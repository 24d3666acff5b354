"""Load the config of a run, with the options that training and evaluation share."""

import copy
import difflib
from collections.abc import Mapping
from typing import Any

from mmengine import Config

from mmwin.config import load_config
from mmwin.config.changes import ConfigPlan, Priority
from mmwin.config.class_types import convert_class_types
from mmwin.config.explicit_keys import ExplicitKeys, find_explicit_keys
from mmwin.engine.device_selection import select_device
from mmwin.engine.initial_weights import plan_backbone_weights
from mmwin.engine.launch import SPLITS, get_work_directory
from mmwin.engine.options import RunOptions
from mmwin.engine.workers import choose_worker_count
from mmwin.errors import InvalidArgumentError


def create_config_plan(options: RunOptions, generated_cfg: Config | None = None) -> ConfigPlan:
    """Load a config, merge `cfg_options` into it, and plan the data-independent options.

    Args:
        options: The options of the run.
        generated_cfg: A config to use in place of `options.config`. It has no explicit keys.
    """
    if generated_cfg is not None:
        cfg, explicit_keys = generated_cfg, ExplicitKeys()
    else:
        config = options.config
        cfg = copy.deepcopy(config) if isinstance(config, Config) else load_config(str(config))
        convert_class_types(cfg)
        explicit_keys = find_explicit_keys(cfg)
    _merge_overrides(cfg, options.cfg_options)
    explicit_keys.add_overrides(options.cfg_options)

    plan = ConfigPlan(cfg, explicit_keys)
    draft = plan.draft
    draft.launcher = options.launcher
    plan.record("--launcher", Priority.DERIVED if options.launcher == "none" else Priority.OPTION)
    draft.work_dir = options.work_dir or get_work_directory(draft)
    plan.record("--work-dir", Priority.OPTION)
    if options.compile:
        draft.compile_blocks = True
        plan.record("--compile", Priority.OPTION)
    if options.device:
        draft.env_cfg = dict(draft.get("env_cfg") or {}, device=options.device)
        plan.record("--device", Priority.OPTION)
    select_device(draft)
    for split in SPLITS:
        key = f"{split}_dataloader"
        if draft.get(key) and f"{key}.num_workers" not in explicit_keys:
            draft[key].num_workers = choose_worker_count(draft, split)
    plan.record("it suits this machine's cores")
    plan_backbone_weights(plan)
    return plan


def _merge_overrides(cfg: Config, overrides: Mapping[str, Any]) -> None:
    for key in overrides:
        _reject_misspelled_key(cfg, key)
    try:
        cfg.merge_from_dict(copy.deepcopy(dict(overrides)))
    except (AttributeError, KeyError, TypeError) as error:
        raise InvalidArgumentError(
            f"`cfg_options` cannot be merged into {cfg.filename}: {error}"
        ) from error


def _reject_misspelled_key(cfg: Config, key: str) -> None:
    """Raise if the dotted `key` is a likely misspelling of an existing key.

    A class rejects an unknown argument itself, but a dict without `type` would ignore it.
    """
    node = cfg
    path: list[str] = []
    for part in key.split("."):
        if not isinstance(node, dict | Config) or "custom_keys" in path:
            return
        if part not in node:
            closest = difflib.get_close_matches(part, map(str, node.keys()), n=1, cutoff=0.87)
            if closest and "type" not in node:
                suggestion = ".".join([*path, closest[0]])
                raise InvalidArgumentError(
                    f"`cfg_options` {key} is not a config key. Did you mean {suggestion}?"
                )
            return
        node, path = node[part], [*path, part]

"""Run an optimizer step as a few fused operations instead of several per parameter."""

from typing import Any

import torch
from torch.optim import SGD, Adam, AdamW, Optimizer


def enable_fused_kernel(optimizer_cfg: dict[str, Any]) -> None:
    """Set `fused=True` in an Adam or AdamW config that sets neither `fused` nor `foreach`."""
    # Before PyTorch 2.5, the kernel rejects a gradient whose strides differ from its parameter's in
    # a dimension of size 1.
    is_available = torch.__version__ >= "2.5"
    explicit_keys = optimizer_cfg.keys() & {"fused", "foreach"}
    if is_available and not explicit_keys and optimizer_cfg.get("type") in ("Adam", "AdamW"):
        optimizer_cfg["fused"] = True


def merge_groups_during_step(optimizer: Optimizer) -> None:
    """Merge the parameter groups that have equal settings, for the duration of each step.

    With `paramwise_cfg`, MMEngine creates one group per parameter, and PyTorch fuses only within a
    group. Schedulers and checkpoints still see the original groups.
    """
    if type(optimizer) not in (SGD, Adam, AdamW):  # Others may store state in their groups.
        return
    original_groups: list[dict[str, Any]] = []

    def merge_groups(optimizer: Optimizer, *_: Any) -> None:
        original_groups[:] = optimizer.param_groups
        merged_groups: dict[tuple, dict[str, Any]] = {}
        for group in original_groups:
            settings = tuple(repr(group.get(name)) for name in optimizer.defaults)
            merged_groups.setdefault(settings, {**group, "params": []})["params"] += group["params"]
        optimizer.param_groups[:] = merged_groups.values()

    def restore_groups(optimizer: Optimizer, *_: Any) -> None:
        optimizer.param_groups[:] = original_groups

    optimizer.register_step_pre_hook(merge_groups)
    optimizer.register_step_post_hook(restore_groups)

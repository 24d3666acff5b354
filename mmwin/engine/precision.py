"""Select a run's precision, and configure it: bfloat16 where supported, and float32 for boxes."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from mmengine import Config
from mmengine.device import get_device

from mmwin.checkpoints.metadata import CheckpointMetadata, UnsafeConfigError
from mmwin.config.utils import add_custom_hook, get_type_name, iter_dicts
from mmwin.errors import InvalidArgumentError
from mmwin.ops.backend import supports_bfloat16
from mmwin.tasks import TASKS, Detection, get_task

FLOAT32_WRAPPER = "OptimWrapper"
AMP_WRAPPERS = ("AmpOptimWrapper", "BFloat16OptimWrapper")
#: The arguments that `AmpOptimWrapper` adds to those of `OptimWrapper`.
AMP_ARGUMENTS = ("dtype", "loss_scale", "use_fsdp")
BFLOAT16_CPU_FEATURES = ("avx512_bf16", "amx_bf16", "bf16")  # The last is Arm's.
#: Types that call an mmcv operator without a bfloat16 kernel.
FLOAT32_TYPE_PATTERN = re.compile("DCN|Deform|DINO|Mask2Former|CARAFE")


def configure_precision(
    cfg: Config,
    amp: bool | None,
    *,
    has_custom_data: bool = False,
    is_wrapper_explicit: bool = False,
    resumed: CheckpointMetadata | None = None,
) -> str:
    """Set the training precision in `cfg`, for the selected device, and return a line for the log.

    The precedence is `amp`, an explicit wrapper, the resumed run, the config's wrapper, and last
    `cfg.mixed_precision`, which applies on a GPU and defaults to `has_custom_data`.

    Args:
        cfg: The config to update.
        amp: Whether to use mixed precision, or None for the default.
        has_custom_data: Whether the run trains on a dataset directory.
        is_wrapper_explicit: Whether the user has set `optim_wrapper.type`.
        resumed: The metadata of the checkpoint that the run resumes from, if any.
    """
    if amp is not None and not isinstance(amp, bool):
        raise InvalidArgumentError(f"`amp` must be True, False or None, got {amp!r}.")
    wrapper_name = _get_wrapper_name(cfg.optim_wrapper)
    if wrapper_name not in (FLOAT32_WRAPPER, *AMP_WRAPPERS):
        if amp or (amp is False and wrapper_name in ("ApexOptimWrapper", "DeepSpeedOptimWrapper")):
            raise InvalidArgumentError(
                f"`amp` cannot change the config's {wrapper_name} in optim_wrapper.type. Omit it."
            )
        return f"Precision: set by {wrapper_name}."
    resumed_wrapper = _read_wrapper_config(resumed)
    is_cuda = get_device() == "cuda"
    if amp is False:
        _use_float32(cfg)
        reason = "--no-amp"
    elif amp and get_device() == "cpu" and not has_native_cpu_bfloat16():
        _use_float32(cfg)
        reason = "--amp would be slower, because this CPU has no bfloat16 instructions"
    elif not amp and is_wrapper_explicit:
        reason = "optim_wrapper.type"
    elif resumed_wrapper is not None and (
        not amp or _get_wrapper_name(resumed_wrapper) in AMP_WRAPPERS
    ):
        reason = _restore_precision(cfg, resumed_wrapper)
    elif amp:
        use_mixed_precision(cfg)
        reason = "--amp"
    elif wrapper_name in AMP_WRAPPERS:
        reason = "optim_wrapper.type"
    elif is_cuda and not _supports_autocast(cfg):
        reason = "the default for this model's operators or optimizers"
    elif is_cuda and cfg.get("mixed_precision", has_custom_data):
        use_mixed_precision(cfg)
        reason = "the default on a GPU; --no-amp trains in float32"
    else:
        reason = "the default; --amp trains in mixed precision" if is_cuda else "the default"
    dtype_name = _get_dtype_name(cfg.optim_wrapper)
    if dtype_name == "float32":
        return f"Precision: float32 ({reason})."
    _keep_boxes_in_float32(cfg)
    return f"Precision: mixed, {dtype_name} ({reason})."


def use_mixed_precision(cfg: Config) -> None:
    """Edit `cfg` to train in bfloat16, or in float16 with loss scaling on GPUs before Ampere."""
    if _get_wrapper_name(cfg.optim_wrapper) == FLOAT32_WRAPPER:
        needs_float16 = get_device() == "cuda" and not supports_bfloat16()
        cfg.optim_wrapper.type = (
            "AmpOptimWrapper" if needs_float16 else "mmwin.BFloat16OptimWrapper"
        )
    _keep_boxes_in_float32(cfg)


def has_native_cpu_bfloat16() -> bool:
    """Return whether the CPU multiplies bfloat16 in hardware. Emulation is slower than float32."""
    if hasattr(torch.cpu, "get_capabilities"):
        return any(map(torch.cpu.get_capabilities().get, BFLOAT16_CPU_FEATURES))
    with suppress(OSError):
        return not set(Path("/proc/cpuinfo").read_text().split()).isdisjoint(BFLOAT16_CPU_FEATURES)
    return False


def _keep_boxes_in_float32(cfg: Config) -> None:
    if cfg.get("default_scope") in TASKS and isinstance(get_task(cfg), Detection):
        add_custom_hook(cfg, "mmwin.Float32BoxesHook")


def _use_float32(cfg: Config) -> None:
    if _get_wrapper_name(cfg.optim_wrapper) in AMP_WRAPPERS:
        cfg.optim_wrapper.type = FLOAT32_WRAPPER
        for key in AMP_ARGUMENTS:
            cfg.optim_wrapper.pop(key, None)


def _restore_precision(cfg: Config, resumed_wrapper: dict[str, Any]) -> str:
    """Apply the precision of `resumed_wrapper` if the device supports it. Return the reason."""
    _use_float32(cfg)
    wrapper_name, dtype_name = _get_wrapper_name(resumed_wrapper), _get_dtype_name(resumed_wrapper)
    is_cuda = get_device() == "cuda"
    if wrapper_name == "AmpOptimWrapper" and get_device() == "cpu":  # It needs an accelerator.
        return f"the resumed run's {dtype_name} wrapper needs a GPU"
    if dtype_name == "bfloat16" and is_cuda and not supports_bfloat16():
        use_mixed_precision(cfg)
        return "this GPU lacks the resumed run's bfloat16"
    if wrapper_name == "AmpOptimWrapper":
        arguments = {key: resumed_wrapper[key] for key in AMP_ARGUMENTS if key in resumed_wrapper}
        cfg.optim_wrapper.update(type=wrapper_name, **arguments)
    elif wrapper_name in AMP_WRAPPERS:
        cfg.optim_wrapper.type = "mmwin.BFloat16OptimWrapper"
    return "as in the resumed run"


def _read_wrapper_config(metadata: CheckpointMetadata | None) -> dict[str, Any] | None:
    """Return a checkpoint's `optim_wrapper`, which is empty (float32) if it is not recorded."""
    if metadata is None:
        return None
    with suppress(UnsafeConfigError):
        return metadata.parse_config("optim_wrapper").get("optim_wrapper") or {}
    return {}


def _get_wrapper_name(wrapper: dict[str, Any]) -> str:
    wrapper_type = wrapper.get("type", FLOAT32_WRAPPER)
    return str(getattr(wrapper_type, "__name__", wrapper_type)).rpartition(".")[2]


def _get_dtype_name(wrapper: dict[str, Any]) -> str:
    if _get_wrapper_name(wrapper) == "AmpOptimWrapper":
        return str(wrapper.get("dtype") or "float16").removeprefix("torch.")
    return "bfloat16" if _get_wrapper_name(wrapper) in AMP_WRAPPERS else "float32"


def _supports_autocast(cfg: Config) -> bool:
    has_single_optimizer = "optimizer" in cfg.optim_wrapper
    return has_single_optimizer and not any(
        FLOAT32_TYPE_PATTERN.search(get_type_name(node)) for node in iter_dicts(cfg.model)
    )

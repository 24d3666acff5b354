"""Select the device of a run. MMEngine has no setting for it and uses the first available one."""

import torch
from mmengine import Config
from mmengine.device import utils as device_utils

from mmwin.errors import InvalidArgumentError
from mmwin.utils.device import DEFAULT_DEVICE, validate_device


def select_device(cfg: Config) -> None:
    """Set MMEngine's device to `env_cfg.device`, or to the default device if that is unset."""
    device_name = (cfg.get("env_cfg") or {}).get("device") or DEFAULT_DEVICE
    is_distributed = cfg.get("launcher", "none") != "none"
    if is_distributed and ":" in device_name:
        raise InvalidArgumentError(
            f"`device` {device_name} selects one GPU, which several processes cannot share. Set "
            "CUDA_VISIBLE_DEVICES instead."
        )
    device = (
        torch.device(device_name)
        if is_distributed and device_name == "cuda"
        else validate_device(device_name)
    )
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    device_utils.DEVICE = device.type

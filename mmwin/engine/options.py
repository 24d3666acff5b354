"""The options of `train_model` and `evaluate_model`, which are also the commands' flags."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from mmengine import Config

from mmwin.errors import InvalidArgumentError, require_choice
from mmwin.utils.distributed import LAUNCHERS

INTEGER_OPTIONS = ("batch_size", "image_size", "epochs")
PATH_OPTIONS = (
    *("data", "work_dir", "pretrained", "load_from", "resume"),
    *("checkpoint", "out", "show_dir"),
)


@dataclass(kw_only=True)
class RunOptions:
    """The options that training and evaluation share. Paths are converted to strings."""

    config: str | Path | Config | None = None
    data: str | None = None
    batch_size: int | None = None
    image_size: int | None = None
    work_dir: str | None = None
    cfg_options: Mapping[str, Any] = field(default_factory=dict)
    device: str | None = None
    compile: bool = False
    launcher: str = "none"

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in INTEGER_OPTIONS and value is not None:
                setattr(self, name, _convert_positive_int(name, value))
            elif name in PATH_OPTIONS and value is not None:
                is_switch = name == "resume" and isinstance(value, bool)
                setattr(self, name, value if is_switch else _convert_path(name, value))
        if not isinstance(self.config, str | os.PathLike | Config | None):
            raise InvalidArgumentError(
                f"`config` must be a name, a path or an mmengine.Config, got {self.config!r}."
            )
        self.cfg_options = self.cfg_options or {}
        if not isinstance(self.cfg_options, Mapping):
            raise InvalidArgumentError(
                f"`cfg_options` must map dotted keys to values, got {self.cfg_options!r}."
            )
        self.device = None if self.device is None else str(self.device)
        require_choice("`launcher`", self.launcher, ["none", *LAUNCHERS])


@dataclass(kw_only=True)
class TrainingOptions(RunOptions):
    """The arguments of `train_model`."""

    epochs: int | None = None
    lr: float | None = None
    pretrained: str | None = None
    load_from: str | None = None
    resume: bool | str | None = False
    overwrite: bool = False
    seed: int | None = None
    early_stop: int | None = None
    logger: str | Sequence[str] | None = None
    amp: bool | None = None
    auto_scale_lr: bool = False
    no_validate: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lr is not None:
            if isinstance(self.lr, bool) or not (
                isinstance(self.lr, Real) and 0 < float(self.lr) < math.inf
            ):
                raise InvalidArgumentError(f"`lr` must be a number above 0, got {self.lr!r}.")
            self.lr = float(self.lr)
        if self.lr and self.auto_scale_lr:
            raise InvalidArgumentError(
                "`lr` and `auto_scale_lr` both set the learning rate. Give one of them."
            )
        if self.resume == "auto":  # as in the upstream train.py
            self.resume = True
        if self.resume and self.overwrite:
            raise InvalidArgumentError("`resume` and `overwrite` exclude each other.")


@dataclass(kw_only=True)
class EvaluationOptions(RunOptions):
    """The arguments of `evaluate_model`."""

    checkpoint: str
    out: str | None = None
    show_dir: str | None = None
    tta: bool = False


def _convert_positive_int(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise InvalidArgumentError(f"`{name}` must be an integer of at least 1, got {value!r}.")
    return int(value)


def _convert_path(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise InvalidArgumentError(f"`{name}` must be a path that is not empty, got {value!r}.")
    return os.path.expanduser(os.fspath(value))

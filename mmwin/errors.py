"""Exceptions for errors that a user can fix, and helpers that format their messages."""

import shlex
from collections.abc import Collection
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

CORE_PACKAGES = ("torch", "torchvision", "mmengine", "mmcv")
DEPENDENCIES = ("huggingface_hub", "safetensors", "tqdm", "wrapt")
OPENMMLAB_LIBRARIES = {
    "mmdet": "mmdet==3.3.0",
    "mmseg": "mmsegmentation==1.2.2 ftfy regex",
    "mmpretrain": "mmpretrain==1.2.0",
}


class MmwinError(Exception):
    """An error in the input or the environment. The message has the file, the cause and a hint."""


class InvalidArgumentError(MmwinError, ValueError):
    """An argument of a Python API is invalid.

    The message names the parameter in backticks. The command line shows its flag instead.
    """


class MissingPackageError(MmwinError, ImportError):
    """A part of the OpenMMLab stack is not installed."""


def format_items(items: Collection[object], limit: int = 3) -> str:
    """Join the first `limit` of `items` with commas, followed by the number of omitted items."""
    text = ", ".join(str(item) for item in islice(items, limit))
    return text if len(items) <= limit else f"{text} and {len(items) - limit:,} more"


def get_first_line(error: BaseException | None) -> str:
    """Return the first line of the message of `error`."""
    return str(error).strip().partition("\n")[0]


def escape_control_characters(text: str) -> str:
    """Escape the line breaks, control characters and undecodable bytes in `text`."""
    return "".join(
        character if character.isprintable() or character == "\xa0" else ascii(character)[1:-1]
        for character in text
    )


def require_choice(parameter_name: str, value: str, choices: Collection[str]) -> str:
    """Return `value`, or raise `InvalidArgumentError` if it is not one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InvalidArgumentError(
            f"{parameter_name}={value!r} is unknown. Choose from {', '.join(choices)}."
        )
    return value


def get_install_command(extra: str = "") -> str:
    """Return the command that installs this copy of mmwin, with one of its extras if given."""
    root = Path(__file__).resolve().parents[1]
    project = (
        str(root) if (root / "configs").is_dir() and (root / "setup.py").is_file() else "mmwin"
    )
    return f"pip install {shlex.quote(f'{project}[{extra}]' if extra else project)}"


def require_packages(*libraries: str) -> None:
    """Raise with an install command if a core package or one of `libraries` is missing."""
    if missing := [name for name in (*CORE_PACKAGES, *DEPENDENCIES) if not find_spec(name)]:
        if "mmcv" in missing:
            command = get_install_command("openmmlab")
        else:  # The extra would overwrite the installed mmcv with mmcv-lite.
            command = " ".join(
                [get_install_command(), *(name for name in missing if name in CORE_PACKAGES)]
            )
        raise MissingPackageError(f"Not installed: {', '.join(missing)}. Run: {command}")
    for name in libraries:
        if name in OPENMMLAB_LIBRARIES and not find_spec(name):
            raise MissingPackageError(
                f"This needs {name}, which is not installed. "
                f"Run: pip install {OPENMMLAB_LIBRARIES[name]}"
            )


def import_optional(module: str, distribution: str) -> Any:
    """Import an optional `module`, or return a stub that raises with an install command on use."""

    class MissingModule:
        def __getattr__(self, name: str) -> NoReturn:
            if name.startswith("__"):
                raise AttributeError(name)
            raise MissingPackageError(f"This needs {distribution}. Run: pip install {distribution}")

    return import_module(module) if find_spec(module.partition(".")[0]) else MissingModule()

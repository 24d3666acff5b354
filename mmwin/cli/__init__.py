"""The `mmwin` command. Each subcommand is a module here that implements `Subcommand`."""

import argparse
import atexit
import gc
import io
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn, Protocol, cast

from mmwin import __version__
from mmwin.errors import MmwinError, require_packages

SUBCOMMANDS = {
    "train": "train a model",
    "test": "evaluate a checkpoint",
    "predict": "run a checkpoint on images",
    "check": "inspect a dataset before training on it",
    "convert": "convert a checkpoint for publishing, or for upstream OpenMMLab",
    "export": "export a model to ONNX",
    "list": "list the shipped configs",
    "benchmark": "measure the parameters, FLOPs, speed and memory of configs",
    "compare": "tabulate and plot the metrics of training runs",
    "demo": "train and evaluate a small detector on synthetic shapes",
    "doctor": "check the environment and print fixes",
}


class Subcommand(Protocol):
    """The interface of a subcommand's module. Its docstring is the `--help` description."""

    def add_arguments(self, parser: argparse.ArgumentParser) -> None: ...

    def run_command(self, args: argparse.Namespace) -> object: ...


def main(argv: Sequence[str] | None = None) -> None:
    """Run one subcommand. A user error prints one message and exits with status 1."""
    _open_closed_streams()
    atexit.unregister(_flush_open_files)  # registered by a previous call
    atexit.register(_flush_open_files)
    argv = sys.argv[1:] if argv is None else [str(argument) for argument in argv]
    parser = argparse.ArgumentParser("mmwin", description="Swin, CSWin and Uformer for OpenMMLab.")
    parser.add_argument("--version", action="version", version=f"mmwin {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in SUBCOMMANDS.items():
        subparsers.add_parser(name, help=summary)
    name = parser.parse_args(argv[:1]).command
    subparser = subparsers.choices[name]
    # Huge pages reduce page faults in large tensors. `train` and `test` reuse freed memory instead,
    # and huge page alignment would waste much of it.
    if name == "predict" and os.path.isdir("/sys/kernel/mm/transparent_hugepage"):
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

    try:
        if name not in ("doctor", "predict"):  # ONNX prediction does not need PyTorch.
            require_packages()
        # Import only the selected subcommand, because each import can take seconds.
        subcommand = cast(Subcommand, import_module(f"{__name__}.{name}"))
        subparser.description = subcommand.__doc__
        subparser.formatter_class = argparse.RawDescriptionHelpFormatter
        subcommand.add_arguments(subparser)
        subcommand.run_command(subparser.parse_intermixed_args(argv[1:]))
    except MmwinError as error:
        # A DataLoader re-raises a worker's exception with the traceback prepended to the message.
        message = re.split(r"(?m)^mmwin\.[\w.]+Error: ", str(error))[-1].rstrip()
        _exit_with_error(name, _replace_parameters_with_flags(message, subparser))
    except ImportError as error:
        _exit_with_error(name, f"{error}. Run `mmwin doctor` to find a fix.")
    except BrokenPipeError:  # as in `mmwin list | head`
        raise SystemExit(141) from None
    except OSError as error:  # such as a full disk, or a deleted file
        _exit_with_error(name, str(error))
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def _replace_parameters_with_flags(message: str, parser: argparse.ArgumentParser) -> str:
    """Replace each backticked `dest` of an option of `parser` with the flag of that option."""
    for action in parser._actions:
        if action.option_strings:
            message = message.replace(f"`{action.dest}`", action.option_strings[0])
    return message


def _open_closed_streams() -> None:
    """Connect closed standard streams to the null device.

    Otherwise the next opened file reuses their descriptor and receives the output of libraries.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, os.O_RDWR)  # the lowest free descriptor
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, errors="replace", closefd=False))


def _flush_open_files() -> None:
    """Flush the files that a hook has left open.

    In a reference cycle, such as a runner's, Python may close a file before its buffer is written.
    """
    buffered_types = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}
    for file in [candidate for candidate in gc.get_objects() if type(candidate) in buffered_types]:
        try:
            with suppress(ValueError, BrokenPipeError):  # The file or its reader is closed.
                file.flush()
        except OSError as error:
            print(f"mmwin: Cannot write {file.name}: {error.strerror}.", file=sys.stderr)


def _exit_with_error(command: str, message: str) -> NoReturn:
    print(f"mmwin {command}: {message}", file=sys.stderr)
    raise SystemExit(1) from None

"""Create and lock a run's work directory, and protect or delete a previous run's checkpoints."""

import itertools
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, SoftFileLock, Timeout
from mmengine import Config
from mmengine.logging import print_log

from mmwin.config.utils import iter_dicts
from mmwin.engine.hooks.checkpoint_hook import (
    CHECKPOINT_OUTPUT,
    POINTER_FILENAME,
    find_last_checkpoint,
    list_checkpoints,
)
from mmwin.errors import MmwinError, format_items
from mmwin.utils import output_ownership
from mmwin.utils.distributed import is_rank_zero

LOCK_PATH = f"{output_ownership.RECORD_DIRECTORY}/lock"
SOFT_LOCK_PATH = f"{output_ownership.RECORD_DIRECTORY}/soft-lock"
SOFT_LOCK_TIMEOUT = 0.5  # in seconds: one attempt removes a stale lock, and the next acquires it
#: Where `overwrite` moves a checkpoint that is the new run's initial weights.
INITIAL_WEIGHTS_DIRECTORY = "starting_weights"


def create_work_directory(work_dir: str | Path) -> Path:
    """Create `work_dir`, mark it as an output directory if it has no user files, and resolve it."""
    try:
        Path(work_dir).mkdir(parents=True, exist_ok=True)
        # A mark would hide the user's files from searches for input data.
        if not output_ownership.contains_user_files(Path(work_dir)):
            output_ownership.mark_as_output(Path(work_dir))
    except OSError as error:
        raise MmwinError(
            f"Cannot create the work directory {work_dir}: {error.strerror}. "
            "Choose another with --work-dir."
        ) from error
    return Path(work_dir).resolve()


@contextmanager
def lock_work_directory(cfg: Config, work_dir: str | Path) -> Iterator[None]:
    """Lock `work_dir` against other training runs."""
    with ExitStack() as exit_stack:
        if cfg.get("launcher", "none") == "none" or is_rank_zero():
            _acquire_lock(create_work_directory(work_dir), exit_stack)
        yield


def _acquire_lock(work_dir: Path, exit_stack: ExitStack) -> None:
    """Acquire the operating system's lock or, on a file system without one, a soft lock.

    A soft lock is a file that names its host and process. It is stale once that process has ended,
    which only the same host can detect.
    """
    conflict_message = (
        f"Another run is training in {work_dir}. Wait for it to end, or choose another --work-dir."
    )
    soft_lock_path = work_dir / SOFT_LOCK_PATH
    try:
        lock = FileLock(work_dir / LOCK_PATH, timeout=0, is_singleton=True, fallback_to_soft=False)
        exit_stack.enter_context(lock)
        if not soft_lock_path.exists():  # Another host may have mounted it without locks.
            return
    except Timeout:
        raise MmwinError(conflict_message) from None
    except (NotImplementedError, OSError):
        pass
    try:
        exit_stack.enter_context(SoftFileLock(soft_lock_path, SOFT_LOCK_TIMEOUT, is_singleton=True))
    except Timeout:
        raise MmwinError(
            f"{conflict_message} If that run was killed on another machine, delete "
            f"{soft_lock_path}."
        ) from None
    except OSError as error:
        raise MmwinError(
            f"Cannot lock {work_dir}: {error.strerror}. Choose another --work-dir."
        ) from error


def require_no_previous_run(work_dir: str | Path, resume: bool, load_from: str | None) -> None:
    """Raise if `work_dir` has checkpoints of a run that this one does not resume."""
    previous_checkpoints = [path.resolve() for path in list_checkpoints(work_dir)]
    if last_path := find_last_checkpoint(work_dir):
        previous_checkpoints.append(Path(last_path).resolve())
    elif previous_checkpoints and not (resume and load_from):
        raise MmwinError(
            f"{work_dir} contains only an earlier run's best checkpoint, which cannot be resumed. "
            f"Fine-tune it in another --work-dir with --load-from {previous_checkpoints[-1]}, or "
            "start again with --overwrite."
        )
    is_continuation = resume and (
        not load_from or Path(load_from).resolve() in previous_checkpoints
    )
    if previous_checkpoints and not is_continuation:
        raise MmwinError(
            f"{work_dir} contains checkpoints of an earlier run, such as "
            f"{previous_checkpoints[-1].name}. Continue it with --resume, choose another "
            "--work-dir, or delete them with --overwrite."
        )


def delete_previous_run(cfg: Config, work_dir: str | Path) -> None:
    """Delete the recorded checkpoints in `work_dir`.

    A checkpoint that `cfg` uses as initial weights is moved instead, and `cfg` is updated.
    """
    previous_checkpoints = output_ownership.list_owned_files(Path(work_dir), CHECKPOINT_OUTPUT)
    directories = (
        Path(work_dir, INITIAL_WEIGHTS_DIRECTORY, str(number)) for number in itertools.count(1)
    )
    directory = next(directory for directory in directories if not os.path.lexists(directory))
    resolved_paths = {path.resolve() for path in previous_checkpoints}
    for node, key, source in [
        (n, k, Path(n[k]).expanduser().resolve()) for n, k in _iter_initial_weight_keys(cfg)
    ]:
        if source in resolved_paths:
            node[key] = str(directory / source.name)
            if source.exists():
                output_ownership.move_owned_file(source, Path(node[key]), CHECKPOINT_OUTPUT)
                print_log(f"Moved the initial weights {source} to {node[key]}", "current")
    for pointer in output_ownership.list_owned_files(Path(work_dir), POINTER_FILENAME):
        output_ownership.delete_owned_file(pointer, POINTER_FILENAME)
    for path in previous_checkpoints:
        output_ownership.delete_owned_file(path, CHECKPOINT_OUTPUT)
    if unowned_names := [path.name for path in sorted(Path(work_dir).glob("*.pth"))]:
        print_log(
            "--overwrite keeps the files that no run recorded as its output: "
            f"{format_items(unowned_names)}",
            "current",
        )


def resolve_moved_weights(cfg: Config, work_dir: str | Path) -> None:
    """Point `cfg` to weights that `delete_previous_run` moved, so the same command runs again."""
    for node, key in _iter_initial_weight_keys(cfg):
        source = Path(node[key]).expanduser()
        if not source.exists() and source.parent.resolve() == Path(work_dir).resolve():
            moved_paths = [
                path
                for path in Path(work_dir, INITIAL_WEIGHTS_DIRECTORY).glob("*/*")
                if path.name == source.name
            ]
            if moved_paths:
                node[key] = str(max(moved_paths, key=lambda path: path.parent.stat().st_mtime_ns))


def _iter_initial_weight_keys(cfg: Config) -> Iterator[tuple[Any, str]]:
    """Yield `(node, key)` for each entry of `cfg` that names a file of initial weights."""
    nodes = iter_dicts(cfg.get("model"))
    locations = [(cfg, "load_from"), *itertools.product(nodes, ("checkpoint", "pretrained"))]
    return ((node, key) for node, key in locations if isinstance(node.get(key), str))

"""Save and find checkpoints, safely against SIGKILL, a full disk and concurrent runs."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mmengine import hooks
from mmengine.dist import is_main_process
from mmengine.runner import Runner

from mmwin.errors import MmwinError, format_items
from mmwin.registry import HOOKS
from mmwin.utils import output_ownership

POINTER_FILENAME = (
    "last_checkpoint"  # MMEngine's file with the path of the checkpoint to resume from
)
LATEST_FILENAME = "latest.pth"  # progress since the last scheduled checkpoint
WRITE_ERROR_HINT = (
    "Earlier checkpoints are intact. Free disk space or fix the permissions, then use --resume."
)
CHECKPOINT_OUTPUT = "checkpoint"  # the output type in a checkpoint's ownership record
CHECKPOINT_NAME_PATTERN = re.compile(r"((best_.+_)?(epoch|iter)_\d+|latest)\.pth")


def list_checkpoints(directory: str | Path) -> list[Path]:
    """Return the files in `directory` that are recorded or named as checkpoints, oldest first."""
    matching_paths = (
        path
        for path in Path(directory).glob("*.pth")
        if CHECKPOINT_NAME_PATTERN.fullmatch(path.name)
    )
    paths = {
        *filter(Path.is_file, matching_paths),
        *output_ownership.list_owned_files(Path(directory), CHECKPOINT_OUTPUT),
    }
    return sorted(paths, key=lambda path: path.stat().st_mtime_ns)


def find_last_checkpoint(work_dir: str | Path) -> str | None:
    """Return the checkpoint to resume from, even if `work_dir` has moved or has no pointer file."""
    pointer = find_pointer(work_dir)
    pointer_target = _read_pointer(
        pointer if pointer.exists() else Path(work_dir, POINTER_FILENAME)
    )
    if "://" in pointer_target:
        return pointer_target
    resumable = [path for path in list_checkpoints(work_dir) if not path.name.startswith("best_")]
    resumable.sort(key=lambda path: output_ownership.is_owned(path, CHECKPOINT_OUTPUT))
    candidates = [
        Path(work_dir, Path(pointer_target).name),
        *reversed(resumable),
        Path(pointer_target),
    ]
    return next((str(path) for path in candidates if os.path.isfile(path)), None)


def find_pointer(work_dir: str | Path) -> Path:
    """Return the pointer file's path, with a numeric suffix if a user's file has the name."""
    return output_ownership.find_writable_path(Path(work_dir, POINTER_FILENAME), POINTER_FILENAME)


def adopt_pointer(work_dir: str | Path, resumed_checkpoint: str) -> None:
    """Record a pointer file that names `resumed_checkpoint`. Runs before 0.3.0 kept no records."""
    pointer = Path(work_dir, POINTER_FILENAME)
    pointer_target = Path(_read_pointer(pointer)).name
    if not pointer.is_symlink() and pointer_target == Path(resumed_checkpoint).name:
        output_ownership.adopt_file(pointer, POINTER_FILENAME)


def _read_pointer(pointer: Path) -> str:
    return os.fsdecode(pointer.read_bytes()).strip() if pointer.is_file() else ""


def _write_pointer(work_dir: str | Path, checkpoint: str | Path) -> None:
    with output_ownership.write_owned_file(
        find_pointer(work_dir), POINTER_FILENAME, WRITE_ERROR_HINT, sync=True
    ) as partial_path:
        partial_path.write_bytes(os.fsencode(checkpoint))


def _find_latest_path(work_dir: str | Path) -> Path:
    return output_ownership.find_writable_path(Path(work_dir, LATEST_FILENAME), CHECKPOINT_OUTPUT)


class _RedirectedRunner:
    """A proxy with another `work_dir`, in which MMEngine's hook overwrites the pointer."""

    def __init__(self, runner: Runner, work_dir: str) -> None:
        self.runner, self.work_dir = runner, work_dir

    def __getattr__(self, name: str) -> Any:
        return getattr(self.runner, name)


class _DeferredDeleteBackend:
    """A file backend proxy that collects the paths to remove in `pending_paths`."""

    def __init__(self, backend: Any) -> None:
        self.backend = backend
        self.pending_paths: list[str] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.backend, name)

    def remove(self, path: str) -> None:
        self.pending_paths.append(path)

    def rmtree(self, path: str) -> None:
        """Do nothing: this hook never saves a checkpoint as a directory."""


@HOOKS.register_module()
class CheckpointHook(hooks.CheckpointHook):
    """Deletes only checkpoints that it has recorded, and only after writing their successors."""

    def before_train(self, runner: Runner) -> None:
        # MMEngine would delete these by name, if a resumed run keeps fewer checkpoints.
        retained_steps = runner.message_hub.get_info("keep_ckpt_ids", [])
        excess_steps = retained_steps[: -self.max_keep_ckpts] if self.max_keep_ckpts > 0 else []
        del retained_steps[: len(excess_steps)]
        super().before_train(runner)
        for name in map(self.filename_tmpl.format, excess_steps if is_main_process() else ()):
            self._delete_checkpoint(self.file_backend.join_path(self.out_dir, name))
        self.saved_iter = runner.iter
        for key, path in list(runner.message_hub.runtime_info.items()):
            if key.startswith("best_ckpt") and path and not self._is_in_output_directory(path):
                # The run was resumed from a copy, or its work directory has moved.
                local_path = self.file_backend.join_path(self.out_dir, Path(path).name)
                if self.file_backend.isfile(local_path):
                    runner.message_hub.update_info(key, local_path)
                    if key == "best_ckpt":
                        self.best_ckpt_path = local_path
                    elif hasattr(self, "best_ckpt_path_dict"):
                        self.best_ckpt_path_dict[key.removeprefix("best_ckpt_")] = local_path

    def _is_in_output_directory(self, path: str) -> bool:
        return Path(path).parent.resolve() == Path(self.out_dir).resolve()

    def _delete_checkpoint(self, path: str) -> None:
        if not self._is_in_output_directory(path):
            return
        if isinstance(
            self.file_backend, _DeferredDeleteBackend
        ):  # An enclosing save has yet to finish.
            self.file_backend.remove(path)
        elif "://" not in path:
            output_ownership.delete_owned_file(Path(path), CHECKPOINT_OUTPUT)
        elif self.file_backend.isfile(path):  # In an object store, the run's state is the record.
            self.file_backend.remove(path)

    def require_free_names(self, runner: Runner, replaces_owned: bool) -> None:
        """Raise before training if a file has the name of a checkpoint that is yet to be saved.

        With `replaces_owned`, a recorded checkpoint is no conflict.
        """
        directory = Path(runner.work_dir)
        if self.out_dir not in (None, runner.work_dir):
            directory = Path(self.out_dir, directory.name)  # as MMEngine's hook derives it
        if self.by_epoch:
            steps = range(runner.epoch + 1, runner.max_epochs + 1)
        else:
            steps = range(runner.iter + 1, runner.max_iters + 1)
        prefixes = [""]
        for metric in self.key_indicators if self.save_best else ():
            name = ".+" if metric == "auto" else re.escape(metric.replace("/", "_"))
            prefixes.append(f"best_{name}_")
        template = r"(\d+)".join(map(re.escape, re.split(r"\{.*?\}", self.filename_tmpl)))
        pattern = re.compile(f"(?:{'|'.join(prefixes)}){template}")
        conflicts = [
            path.name
            for path in sorted(directory.glob("*"))
            if (match := pattern.fullmatch(path.name))
            and all(int(step) in steps for step in match.groups())
            and not (replaces_owned and output_ownership.is_owned(path, CHECKPOINT_OUTPUT))
        ]
        if conflicts:
            raise MmwinError(
                f"Training would replace {format_items(conflicts)} in {directory}, which this run "
                "has no record of writing. Move or delete those files, or choose another "
                "--work-dir."
            )

    def save_progress(self, runner: Runner) -> None:
        """Save `latest.pth` unless the current iteration is already saved. Call between steps."""
        if runner.iter == self.saved_iter:
            return
        self.saved_iter = runner.iter
        progress = dict(epoch=runner.epoch, iter=runner.iter)
        latest_path = _find_latest_path(runner.work_dir)
        runner.save_checkpoint(runner.work_dir, latest_path.name, meta=progress)
        if is_main_process():
            _write_pointer(runner.work_dir, latest_path)

    def _save_checkpoint_with_step(self, runner: Runner, step: int, meta: dict) -> None:
        if self.max_keep_ckpts > 0 and step in list(self.keep_ckpt_ids)[:-1]:
            self.keep_ckpt_ids.remove(step)  # Resuming with a larger batch repeats step numbers.
        with self._defer_deletions(runner), TemporaryDirectory() as directory:
            super()._save_checkpoint_with_step(_RedirectedRunner(runner, directory), step, meta)
            if is_main_process():
                _write_pointer(runner.work_dir, self.last_ckpt)
        self.saved_iter = meta["iter"]
        if is_main_process():
            output_ownership.delete_owned_file(
                _find_latest_path(runner.work_dir), CHECKPOINT_OUTPUT
            )

    def _save_best_checkpoint(self, runner: Runner, metrics: dict) -> None:
        with self._defer_deletions(runner):
            super()._save_best_checkpoint(runner, metrics)

    @contextmanager
    def _defer_deletions(self, runner: Runner) -> Iterator[None]:
        """Postpone MMEngine's deletions until the enclosed save has succeeded."""
        deferred_backend = _DeferredDeleteBackend(self.file_backend)
        self.file_backend: Any = deferred_backend
        try:
            yield
        except OSError as error:
            reason = error.strerror or error
            raise MmwinError(
                f"Cannot write in {runner.work_dir}: {reason}. {WRITE_ERROR_HINT}"
            ) from error
        finally:
            self.file_backend = deferred_backend.backend
        rewritten_paths = [getattr(self, "best_ckpt_path", None), self.last_ckpt]
        for path in set(deferred_backend.pending_paths).difference(rewritten_paths):
            self._delete_checkpoint(path)

"""Walk a directory and pair its files. `mmwin.utils.output_ownership` writes and deletes."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from mmwin.errors import MmwinError
from mmwin.utils.output_ownership import OUTPUT_MARKER, RECORD_DIRECTORY, is_owned

#: The subdirectory of the work directory that dataset inspection writes to.
INSPECTION_DIRECTORY = "mmwin_data"
OUTPUT_DIRECTORY_NAMES = (INSPECTION_DIRECTORY, "work_dirs")
MMWIN_OUTPUT_REASON = "it holds mmwin's own output"


def walk_files(directory: Path, on_skip: Callable[[Path, str], object]) -> Iterator[Path]:
    """Yield the regular files under `directory`, sorted by name, following symbolic links.

    `on_skip` receives the path and the reason for each broken link, named pipe, unreadable
    directory and output of mmwin. Hidden files, such as macOS's `._*` files, are ignored.
    """
    try:
        yield from _walk_entries(
            directory, _list_entries(directory), {directory.resolve()}, on_skip
        )
    except OSError as error:
        raise MmwinError(f"Cannot list {directory}: {error.strerror}.") from error


def _list_entries(directory: Path) -> list[os.DirEntry[str]]:
    return sorted(os.scandir(directory), key=lambda entry: entry.name)


def _walk_entries(
    directory: Path,
    entries: list[os.DirEntry[str]],
    ancestors: set[Path],
    on_skip: Callable[[Path, str], object],
) -> Iterator[Path]:
    # In an output directory that was requested by name, the outputs are the data.
    names = {entry.name for entry in entries}
    has_records = RECORD_DIRECTORY in names and not any(
        (path / OUTPUT_MARKER).exists() for path in (directory, *directory.resolve().parents)
    )
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        path = directory / entry.name
        if entry.is_symlink() and not os.path.exists(path):
            on_skip(path, "it is a broken link")
        elif has_records and is_owned(path):
            on_skip(path, MMWIN_OUTPUT_REASON)
        elif entry.is_file():
            yield path
        elif not entry.is_dir():
            on_skip(path, "it is a named pipe, a socket or a device")
        elif (resolved_path := path.resolve()) not in ancestors:  # Links may form a cycle.
            try:
                child_entries = _list_entries(path)
            except OSError as error:
                on_skip(path, f"the directory cannot be listed ({error.strerror})")
                continue
            if entry.name in OUTPUT_DIRECTORY_NAMES or any(
                e.name in (INSPECTION_DIRECTORY, OUTPUT_MARKER) for e in child_entries
            ):
                on_skip(path, MMWIN_OUTPUT_REASON)
            else:
                yield from _walk_entries(path, child_entries, ancestors | {resolved_path}, on_skip)


class FilePairs(NamedTuple):
    matched: list[tuple[Path, Path]]
    unmatched_inputs: list[Path]
    unmatched_targets: list[Path]


def pair_files(
    inputs: Iterable[Path], targets: Iterable[Path], key: Callable[[Path], Hashable]
) -> FilePairs:
    """Match each input with the target that has the same `key`."""
    inputs_by_key, targets_by_key = index_files(inputs, key), index_files(targets, key)
    return FilePairs(
        [
            (file, targets_by_key[name])
            for name, file in inputs_by_key.items()
            if name in targets_by_key
        ],
        [file for name, file in inputs_by_key.items() if name not in targets_by_key],
        [file for name, file in targets_by_key.items() if name not in inputs_by_key],
    )


def index_files(files: Iterable[Path], key: Callable[[Path], Hashable]) -> dict[Hashable, Path]:
    """Index `files` by a key that no two of them may share."""
    files_by_key: dict[Hashable, Path] = {}
    for file in files:
        if (first_file := files_by_key.setdefault(key(file), file)) != file:
            raise MmwinError(
                f"{first_file} and {file} have names that identify the same image. "
                "Rename one, or move it out of the dataset."
            )
    return files_by_key

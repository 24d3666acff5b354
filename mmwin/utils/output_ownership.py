"""File ownership: a command replaces or deletes only the files that it recorded.

A record contains a file's name, its type, such as "checkpoint", and a digest of its contents. It is
stored next to the file, so it stays valid if the directory is linked, moved or copied. A symbolic
link, an edited file and a file without a record belong to the user.
"""

import filecmp
import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mmwin.errors import MmwinError

#: The hidden subdirectory with the records of a directory's files.
RECORD_DIRECTORY = ".mmwin-records"
#: The file that excludes a directory from searches for data.
OUTPUT_MARKER = ".mmwin-output"
#: A file of at least this many bytes is not hashed again if its modification time is unchanged.
LARGE_FILE_SIZE = 2**24
DEFAULT_HINT = "Choose another output path."


def is_owned(path: Path, file_type: str | None = None) -> bool:
    """Return whether `path` is a recorded, unmodified file, of `file_type` unless that is None."""
    record = _read_record(_get_record_path(path))
    if (
        not record
        or file_type not in (None, record["kind"])
        or path.is_symlink()
        or not path.is_file()
    ):
        return False
    file_stat = path.stat()
    versions = [version for version in record["versions"] if version["size"] == file_stat.st_size]
    is_unmodified = any(version["mtime_ns"] == file_stat.st_mtime_ns for version in versions)
    if is_unmodified and file_stat.st_size >= LARGE_FILE_SIZE:
        return True
    return bool(versions) and _hash_file(path) in [version["sha256"] for version in versions]


def is_writable(path: Path, file_type: str) -> bool:
    """Return whether a file of `file_type` may be written to `path`."""
    return not os.path.lexists(path) or is_owned(path, file_type)


def require_writable(path: Path, file_type: str, hint: str = DEFAULT_HINT) -> None:
    """Raise unless a file of `file_type` may be written to `path`."""
    if not is_writable(path, file_type):
        raise MmwinError(
            f"{path} exists, and is not replaced because this command has no record of writing "
            f"it. {hint}"
        )


def find_writable_path(path: Path, file_type: str) -> Path:
    """Return `path` or, if that is the user's, the first writable one of STEM-2, STEM-3, ..."""
    return next(
        candidate for candidate in iter_numbered_paths(path) if is_writable(candidate, file_type)
    )


def iter_numbered_paths(path: Path) -> Iterator[Path]:
    """Yield `path`, and then `path` with -2, -3, ... appended to its stem."""
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))


def list_owned_files(directory: Path, file_type: str) -> list[Path]:
    """Return the owned files of `file_type` directly in `directory`."""
    records = filter(None, map(_read_record, Path(directory, RECORD_DIRECTORY).glob("*.record")))
    paths = {directory / Path(record["name"]).name for record in records}
    return sorted(path for path in paths if is_owned(path, file_type))


@contextmanager
def write_owned_file(
    path: Path, file_type: str, hint: str = DEFAULT_HINT, sync: bool = False
) -> Iterator[Path]:
    """Yield a temporary path to write to, and then move that file to `path` and record it.

    Args:
        path: The destination. It must not exist, or be an owned file of `file_type`.
        file_type: The output's category. An output never replaces one of another type.
        hint: The last sentence of an error message.
        sync: Whether to flush the file to disk before it moves.
    """
    with _translate_os_errors(path, hint), stage_files(path.parent) as staging_directory:
        yield staging_directory / path.name
        publish_file(staging_directory / path.name, path, file_type, hint, sync)


@contextmanager
def stage_files(directory: Path) -> Iterator[Path]:
    """Yield a temporary directory for files that `publish_file` then moves into `directory`."""
    record_directory = directory.absolute() / RECORD_DIRECTORY
    record_directory.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=record_directory, prefix="partial-") as name:
        yield Path(name)


def publish_file(
    source: Path, path: Path, file_type: str, hint: str = DEFAULT_HINT, sync: bool = False
) -> None:
    """Move `source` to `path` on the same file system. See `write_owned_file` for the arguments."""
    if sync:
        _sync_file(source)
    versions = [_describe_version(source)]
    if not os.path.lexists(path):
        _write_record(path, file_type, versions)  # First, in case the process is killed.
        with suppress(FileExistsError):
            _move_exclusively(source, path)
            return
    if is_owned(path, file_type):
        _replace_owned_file(source, path, versions)
    elif not (path.is_file() and filecmp.cmp(source, path, shallow=False)):
        require_writable(path, file_type, hint)


def adopt_file(path: Path, file_type: str) -> None:
    """Record an existing file that the caller has verified to be the run's own."""
    _write_record(path, file_type, [_describe_version(path)])


def delete_owned_file(path: Path, file_type: str) -> bool:
    """Delete `path` if it is an owned file of `file_type`, and return whether it was."""
    if not is_owned(path, file_type):
        return False
    path.unlink()
    _get_record_path(path).unlink()
    return True


def move_owned_file(path: Path, destination: Path, file_type: str) -> None:
    """Rename `path` if it is an owned file of `file_type`. It then belongs to the user."""
    if is_owned(path, file_type):
        destination.parent.mkdir(parents=True, exist_ok=True)
        _move_exclusively(path, destination)
        _get_record_path(path).unlink()


def delete_partial_files(directory: Path) -> None:
    """Delete the temporary files that a killed process left while it wrote into `directory`."""
    for staging_directory in Path(directory, RECORD_DIRECTORY).glob("partial-*"):
        shutil.rmtree(staging_directory, ignore_errors=True)


def mark_as_output(directory: Path) -> None:
    """Exclude `directory` from searches for data, unless a search starts in it."""
    with suppress(FileExistsError):
        (directory / OUTPUT_MARKER).touch(exist_ok=False)


def contains_user_files(directory: Path) -> bool:
    """Return whether `directory` is not an output directory and contains a file not owned."""
    if not directory.is_dir():
        return os.path.lexists(directory)
    paths = [path for path in directory.iterdir() if path.name != RECORD_DIRECTORY]
    return not (directory / OUTPUT_MARKER).exists() and any(
        path.is_symlink() or (contains_user_files(path) if path.is_dir() else not is_owned(path))
        for path in paths
    )


def require_output_directory(directory: Path, setting_name: str) -> None:
    """Raise unless `directory`, the value of `setting_name`, is new, empty or marked as output."""
    # Checked twice, because another process of the run marks the directory before writing in it.
    if contains_user_files(directory) and not (directory / OUTPUT_MARKER).exists():
        raise MmwinError(
            f"{setting_name} is {directory}, which is a file or contains files that mmwin has "
            "no record of writing. Use a new or empty directory."
        )


def claim_output_directory(directory: Path, setting_name: str) -> None:
    """Create and mark a directory that passes `require_output_directory`."""
    with _translate_os_errors(directory, f"Change {setting_name}."):
        require_output_directory(directory, setting_name)
        directory.mkdir(parents=True, exist_ok=True)
        mark_as_output(directory)


@contextmanager
def create_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, and then move that file to `path` without a record.

    Raises:
        FileExistsError: If anything has the name `path` by then, even a dangling link.
    """
    with _create_temporary_path(path, None) as temporary_path:
        yield temporary_path
        _move_exclusively(temporary_path, path)


@contextmanager
def create_output_file(path: Path) -> Iterator[Path]:
    """Like `create_file`, but check `path` first and raise `MmwinError` for any `OSError`."""
    conflict = f"{path} exists. Remove it or choose another name."
    if os.path.lexists(path):
        raise MmwinError(conflict)
    with _translate_os_errors(path, "Free disk space, or choose another directory."):
        try:
            with create_file(path) as temporary_path:
                yield temporary_path
        except FileExistsError:
            if not os.path.lexists(path):  # A parent of `path` is a file.
                raise
            raise MmwinError(conflict) from None


def create_output_directory(requested: str | Path | None, default: str) -> Path:
    """Create an empty output directory: `requested`, or else `default` with a number."""

    def is_available(path: Path) -> bool:
        return not os.path.lexists(path) or (path.is_dir() and not any(path.iterdir()))

    directory = Path(
        requested or next(filter(is_available, iter_numbered_paths(Path(default))))
    ).expanduser()
    try:
        if not is_available(directory):
            raise MmwinError(
                f"{directory} contains files, which are not overwritten. "
                "Use a new or empty directory."
            )
        directory.mkdir(parents=True, exist_ok=True)
        (directory / OUTPUT_MARKER).touch(
            exist_ok=False
        )  # Fails for all but one concurrent command.
    except OSError as error:
        raise MmwinError(
            f"Cannot create {directory}: {error.strerror}. Use another path."
        ) from error
    return directory


@contextmanager
def write_atomically(path: Path, hint: str | None = None, sync: bool = False) -> Iterator[Path]:
    """Write or replace a cache entry atomically, or rewrite a file that this run has just written.

    It does not check who wrote `path`. Any other output needs `write_owned_file` or `create_file`.
    With a `hint`, an `OSError` becomes a message that ends in it.
    """
    with _create_temporary_path(path, hint) as temporary_path:
        yield temporary_path
        if sync:
            _sync_file(temporary_path)
        if is_owned(path):
            _replace_owned_file(temporary_path, path, [_describe_version(temporary_path)])
        else:
            temporary_path.replace(path)


@contextmanager
def _create_temporary_path(path: Path, hint: str | None) -> Iterator[Path]:
    with _translate_os_errors(path, hint):
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent, prefix=".partial-") as directory:
            yield Path(directory, path.name)


@contextmanager
def _translate_os_errors(path: Path, hint: str | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if hint is None:
            raise
        raise MmwinError(f"Cannot write {path}: {error.strerror or error}. {hint}") from error


def _move_exclusively(source: Path, destination: Path) -> None:
    """Rename `source`, or raise `FileExistsError` if anything has the name `destination`."""
    try:
        os.link(source, destination)
    except FileExistsError:
        raise
    except OSError:  # The file system has no hard links, so reserve the name and then replace it.
        destination.touch(exist_ok=False)
        try:
            source.replace(destination)
        except OSError:
            destination.unlink()
            raise
    else:
        source.unlink()


def _replace_owned_file(source: Path, path: Path, versions: list[dict[str, Any]]) -> None:
    """Replace `path`, with both versions recorded meanwhile in case the process is killed."""
    record = _read_record(_get_record_path(path))
    _write_record(path, record["kind"], record["versions"] + versions)
    source.replace(path)
    _write_record(path, record["kind"], versions)


def _sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def _hash_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def _describe_version(path: Path) -> dict[str, Any]:
    file_stat = path.stat()
    return dict(size=file_stat.st_size, mtime_ns=file_stat.st_mtime_ns, sha256=_hash_file(path))


def _get_record_path(path: Path) -> Path:
    """Return the path of the record: one per file to avoid races, hashed to fit name limits."""
    name = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:32]
    return path.parent / RECORD_DIRECTORY / f"{name}.record"


def _read_record(record_path: Path) -> dict[str, Any]:
    """Return a record, or an empty dict if it is missing or truncated."""
    try:
        return json.loads(record_path.read_bytes())
    except (OSError, ValueError):
        return {}


def _write_record(path: Path, file_type: str, versions: list[dict[str, Any]]) -> None:
    with stage_files(path.parent) as staging_directory:
        temporary_path = staging_directory / "record"
        temporary_path.write_text(
            json.dumps(dict(name=path.name, kind=file_type, versions=versions)), "ascii"
        )
        temporary_path.replace(_get_record_path(path))

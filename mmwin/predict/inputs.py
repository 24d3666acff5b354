"""Find the input files of a prediction job, and assign their output names."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from mmwin.errors import InvalidArgumentError, format_items
from mmwin.images import is_image
from mmwin.predict.video import is_video
from mmwin.utils.fileio import MMWIN_OUTPUT_REASON, OUTPUT_MARKER, walk_files

Paths = str | os.PathLike | Iterable[str | os.PathLike]
ERROR_HINT = "Pass images, videos, or directories that contain them."


class InputFiles(NamedTuple):
    names: dict[Path, str]
    """The unique output name of each image and video."""
    unreadable: dict[Path, str]
    """The reason for each image or video path that is not a file, and each unlistable directory."""
    ignored: dict[Path, str]
    """The reason for each other path in the directories."""


def find_inputs(sources: Paths) -> InputFiles:
    """Return the images and videos in `sources`. Directories are searched recursively."""
    source_list = [sources] if isinstance(sources, str | os.PathLike) else sources
    paths = [Path(source).expanduser() for source in source_list]
    inputs = InputFiles({}, {}, {})

    def record_exclusion(path: Path, reason: str) -> None:
        is_input = is_image(path) or is_video(path) or os.path.isdir(path)
        reasons = (
            inputs.unreadable if is_input and reason != MMWIN_OUTPUT_REASON else inputs.ignored
        )
        reasons[path] = reason

    # A shell wildcard also matches earlier outputs. They are inputs only if nothing else is.
    output_directories = [path for path in paths if os.path.exists(path / OUTPUT_MARKER)]
    if len(output_directories) < len(paths):
        inputs.ignored.update(dict.fromkeys(output_directories, MMWIN_OUTPUT_REASON))

    files: dict[str, Path] = {}  # Keyed by absolute path, to remove duplicates.
    directories = []
    for source in (path for path in paths if path not in inputs.ignored):
        if not os.path.lexists(source):
            raise InvalidArgumentError(f"{source} does not exist. {ERROR_HINT}")
        directories.append(os.path.abspath(source if source.is_dir() else source.parent))
        previous_count = len(files)
        for path in walk_files(source, record_exclusion) if source.is_dir() else [source]:
            if path == source or is_image(path) or is_video(path):
                files[os.path.abspath(path)] = path
            else:
                inputs.ignored[path] = "it does not have an image or video extension"
        if source.is_dir() and len(files) == previous_count:
            inputs.ignored[source] = "it contains no additional images"
    if not files:
        excluded = [path for path in inputs.unreadable | inputs.ignored if path not in paths]
        detail = f", only {format_items(excluded)}" if excluded else ""
        raise InvalidArgumentError(
            f"There are no images in {format_items(paths) or 'the list'}{detail}. {ERROR_HINT}"
        )
    return inputs._replace(names=get_output_names(files, os.path.commonpath(directories)))


def get_output_names(files: dict[str, Path], root: str) -> dict[Path, str]:
    """Return each file's path relative to `root`, without its extension if that is unique.

    Args:
        files: Maps each absolute path to the path that becomes its key in the result.
        root: An absolute directory that contains all the files.
    """
    names = {
        path: Path(absolute_path).relative_to(root).as_posix()
        for absolute_path, path in files.items()
    }
    stems = {path: os.path.splitext(name)[0] for path, name in names.items()}
    name_counts = Counter(name.casefold() for name in [*stems.values(), *names.values()])
    return {
        path: stem if name_counts[stem.casefold()] == 1 else names[path]
        for path, stem in stems.items()
    }

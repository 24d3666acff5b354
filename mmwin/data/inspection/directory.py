"""The files of a dataset directory, and the inference of splits from their names."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from functools import lru_cache
from itertools import islice
from pathlib import Path

from mmwin.errors import InvalidArgumentError, MmwinError, format_items
from mmwin.images import IMAGE_SUFFIXES
from mmwin.utils.fileio import walk_files

MAX_FILES = 2_000_000
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
NO_SPLIT = ""
COMPOUND_WORD_PATTERN = re.compile(
    r"(?<![a-z])(train|val|test)(?=annot|mask|label|image|img|gt|set\b|data\b)"
)


def split_compound_words(name: str) -> str:
    """Return `name` in lowercase, with compound words such as CamVid's `trainannot` split."""
    return COMPOUND_WORD_PATTERN.sub(r"\1 ", name.lower())


def tokenize_name(name: str) -> list[str]:
    """Return the lowercase words of `name`, without digits and punctuation."""
    return re.findall("[a-z]+", split_compound_words(name))


@lru_cache(maxsize=4096)
def infer_split(*names: str) -> str:
    """Return the split in the first of `names` that contains exactly one, or `NO_SPLIT`.

    For example, `instances_val2017` gives "val".
    """
    for name in names:
        splits = {SPLIT_WORDS[word] for word in tokenize_name(name) if word in SPLIT_WORDS}
        if len(splits) == 1:
            return splits.pop()
    return NO_SPLIT


def normalize_unicode(name: str) -> str:
    """Return `name` in NFC form, with a space for each no-break space.

    macOS stores accents as separate combining marks.
    """
    return unicodedata.normalize("NFC", name).replace("\u00a0", " ").replace("\u202f", " ")


def strip_image_extension(name: str) -> str:
    """Remove an image extension from `name`, if it has one. Other dots are preserved."""
    stem, dot, extension = name.rpartition(".")
    return stem if dot + extension.lower() in IMAGE_SUFFIXES else name


def get_path_suffixes(name: str) -> list[str]:
    """Return `a/b/c.jpg`, `b/c.jpg` and `c.jpg`, case-folded as on Windows and macOS."""
    parts = normalize_unicode(name).casefold().replace("\\", "/").removeprefix("./").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


class DatasetDirectory:
    """An index of the files under `root`, excluding hidden files and mmwin's outputs."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise InvalidArgumentError(
                f"{root} is not a directory. Set `data` to the dataset's root directory."
            )
        self.root, self._prefix = root, f"{root}{os.sep}"
        #: The reason for each path that is not in `files`, such as a broken link or a named pipe.
        self.skipped: dict[Path, str] = {}
        self.files = list(islice(walk_files(root, self.skipped.__setitem__), MAX_FILES + 1))
        if len(self.files) > MAX_FILES:
            raise InvalidArgumentError(
                f"{root} contains more than {MAX_FILES:,} files, the limit for `data`. Use a "
                "smaller directory, or define the dataset in the config."
            )
        self._by_suffix: dict[str, list[Path]] = defaultdict(list)
        self.images: list[Path] = []
        for file in self.files:
            suffix = file.suffix.lower()
            (self.images if suffix in IMAGE_SUFFIXES else self._by_suffix[suffix]).append(file)

        # An extracted archive often adds wrapper directories, whose names carry no information.
        self._depth = len(root.parts)
        parent_names = {self.get_parent_names(file) for file in self.images}
        while len({names[:1] for names in parent_names}) == 1 and min(map(len, parent_names)) > 1:
            if next(iter(parent_names))[0].lower() in SPLIT_WORDS:
                break
            parent_names = {names[1:] for names in parent_names}
            self._depth += 1

    def find_files(self, *suffixes: str) -> list[Path]:
        """Return the non-image files that have one of the extensions `suffixes`."""
        return [file for suffix in suffixes for file in self._by_suffix[suffix]]

    def get_parent_names(self, file: Path) -> tuple[str, ...]:
        """Return the names of the directories between the dataset's top level and `file`."""
        return file.parts[self._depth : -1]

    def get_split(self, file: Path) -> str:
        return infer_split(*self.get_parent_names(file))

    def get_relative_path(self, file: Path) -> str:
        return str(file).removeprefix(self._prefix).replace(os.sep, "/")

    def read_text(self, file: Path) -> str:
        try:
            text = file.read_bytes().decode("utf-8-sig")
        except (OSError, UnicodeError) as error:
            raise MmwinError(f"Cannot read {file}: {error}. Save it as UTF-8 text.") from error
        if "\0" in text:
            raise MmwinError(f"Cannot read {file}: it contains NUL bytes. Save it as UTF-8 text.")
        return text

    def create_layout_error(self, expected: str) -> MmwinError:
        """Return the error for an unsupported layout, with the actual and the `expected` files."""
        pattern_counts = Counter(
            "/".join([*self.get_relative_path(file).split("/")[:-1], f"*{file.suffix}"])
            for file in self.files
        )
        contents = [f"{pattern} ({count})" for pattern, count in pattern_counts.most_common()]
        contents += [
            f"{self.get_relative_path(path)} (skipped: {reason})"
            for path, reason in self.skipped.items()
        ]
        return MmwinError(
            f"{self.root} holds {format_items(contents, 8) or 'no files'}. "
            f"This config needs {expected}."
        )

"""Base classes and result types of the box and polygon readers."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from mmwin.data.inspection.directory import DatasetDirectory
from mmwin.data.inspection.pairing import FilePairer, normalize_stem
from mmwin.data.inspection.path_resolver import SplitLists
from mmwin.data.inspection.summary import DatasetSummary, track_progress
from mmwin.data.readers.annotations import Annotation
from mmwin.errors import MmwinError
from mmwin.utils.fileio import FilePairs

#: (image, label file) pairs. Either may be missing.
SidecarPairs = list[tuple[Path | None, Path | None]]


class VideoFrame(NamedTuple):
    """An image's position in a video. Frames with the same `number` are ordered by path."""

    video_id: str
    number: float = 0


@dataclass
class ImageAnnotations:
    """The annotations of one image, as read from the file `source`."""

    #: The image's path, or its name as a string if the file is missing.
    image: Path | str
    source: Path
    #: In COCO form, with the class as `name`. `id` gives each object's location in `source`.
    objects: list[Annotation] = field(default_factory=list)
    #: The (width, height) that `source` declares.
    size: tuple[Any, Any] = (None, None)
    #: Whether coordinates are fractions of the image's width and height.
    relative: bool = False
    id: Any = None
    #: Set only if the annotations state that the image is from a video.
    frame: VideoFrame | None = None


class AnnotationReader:
    """Base class of the readers. `name` is the format's display name."""

    name: str

    def __init__(self, summary: DatasetSummary) -> None:
        self.summary, self.directory = summary, summary.directory
        #: The classes that the files declare, in order. The train split is read last, and its
        #: classes come first.
        self.declared_classes: list[str] = []

    def is_present(self) -> bool:
        """Return whether the directory contains this format, using only cheap checks."""
        raise NotImplementedError

    def find_splits(self) -> dict[str, Any]:
        """Return the `files` argument of `read_split` for each split."""
        raise NotImplementedError

    def read_split(self, split: str, files: Any) -> Iterable[ImageAnnotations] | None:
        """Return the annotations of each image, or None if the split has no labels."""
        raise NotImplementedError

    def parse_xml(self, file: Path) -> ElementTree.Element:
        try:
            return ElementTree.fromstring(file.read_bytes().lstrip())
        except (OSError, LookupError, ValueError, ElementTree.ParseError) as error:
            raise _create_syntax_error(file, "XML", error) from error

    def find_xml_files(self, root_tag: str) -> Iterator[Path]:
        """Yield the XML files whose first 1,024 bytes contain the element `root_tag`."""
        for file in self.directory.find_files(".xml"):
            with file.open("rb") as stream:
                header = stream.read(1024).replace(b"\0", b"")  # It may be in UTF-16.
            if any(f"<{root_tag}{delimiter}".encode() in header for delimiter in "> \t\r\n/"):
                yield file


class SidecarReader(AnnotationReader):
    """A reader for formats with one label file per image, which has the image's stem."""

    suffix: str

    def parse_file(self, file: Path, image: Path) -> ImageAnnotations | None:
        """Return the annotations of `image`, or None if `file` is not in this format."""
        raise NotImplementedError

    @cached_property
    def matching_files(self) -> list[Path]:
        """The files with this format's extension whose stem matches an image's."""
        files = self.directory.find_files(self.suffix)
        images = self.directory.images if files else []
        image_stems = {normalize_stem(image).casefold() for image in images}
        return [file for file in files if normalize_stem(file).casefold() in image_stems]

    def find_label_files(self) -> list[Path]:
        """Return `matching_files` and their siblings, whose images are missing."""
        directories = {file.parent for file in self.matching_files}
        return [
            file for file in self.directory.find_files(self.suffix) if file.parent in directories
        ]

    def match_files(self, pairer: FilePairer, images: list[Path], files: list[Path]) -> FilePairs:
        return pairer.match_files(images, files)

    def is_background(self, image: Path, labeled_directories: set[Path]) -> bool:
        """Return whether `image`, which has no label file, has no objects or is unlabeled."""
        return False

    def get_image_splits(self, image: Path) -> list[str]:
        return self.split_lists.get_image_splits(image)

    @cached_property
    def split_lists(self) -> SplitLists:
        return SplitLists.from_directory(self.directory, "Main")

    def find_splits(self) -> dict[str, SidecarPairs]:
        label_files, pairer = self.find_label_files(), FilePairer(self.summary)
        label_directories = {file.parent for file in label_files}
        images = [
            image
            for image in self.directory.images
            if image.parent.name != "SegmentationObject"
            and (pairer.get_role(image) != "targets" or image.parent in label_directories)
        ]
        pairs = self.match_files(pairer, images, label_files)
        if not pairs.matched:
            raise self.directory.create_layout_error(
                f"a {self.name} file with the same name as each image"
            )
        pairs_by_split: dict[str, SidecarPairs] = defaultdict(list)
        for image, file in pairs.matched:
            for split in self.get_image_splits(image):
                pairs_by_split[split].append((image, file))
        for file in pairs.unmatched_targets:
            for split in self.get_image_splits(file.with_suffix(".jpg")):
                if split or split in pairs_by_split:
                    pairs_by_split[split].append((None, file))
        labeled_directories = {image.parent for image, _ in pairs.matched}
        for image in pairs.unmatched_inputs:
            if self.is_background(image, labeled_directories):
                for split in self.get_image_splits(image):
                    pairs_by_split[split].append((image, None))
        return dict(pairs_by_split)

    def read_split(self, split: str, files: SidecarPairs) -> Iterator[ImageAnnotations]:
        if empty_count := sum(file is None for _, file in files):
            self.summary.notes.append(
                f"Images in {split} without a label file, treated as having no objects: "
                f"{empty_count:,}."
            )
        for image, file in track_progress(files):
            if image and not file:
                yield ImageAnnotations(image, image)
            elif file and not image:
                self.summary.drop(split, file, "the image file is missing")
            elif image and file and (annotations := self.parse_file(file, image)):
                yield annotations
            elif file:
                self.summary.drop(split, file, f"it is not in {self.name}'s format")


def parse_json(directory: DatasetDirectory, file: Path) -> Any:
    try:
        return json.loads(directory.read_text(file))
    except (ValueError, RecursionError) as error:
        raise _create_syntax_error(file, "JSON", error) from error


def _create_syntax_error(file: Path, syntax: str, error: Exception) -> MmwinError:
    return MmwinError(
        f"{file} is not valid {syntax}: {error}. Export it again, or move it out of the dataset "
        "directory."
    )

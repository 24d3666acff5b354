"""Read CVAT XML, for images or video, exported from a task or a project."""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from mmwin.data.inspection.directory import infer_split
from mmwin.data.inspection.path_resolver import ImagePathResolver
from mmwin.data.inspection.summary import DatasetSummary, track_progress
from mmwin.data.readers.annotations import (
    Annotation,
    create_box,
    create_ellipse,
    create_polygon,
    has_ignore_flag,
    normalize_class_name,
    parse_float,
)
from mmwin.data.readers.base import AnnotationReader, ImageAnnotations, VideoFrame
from mmwin.errors import MmwinError
from mmwin.images import MAX_PIXELS

#: The `image` elements of each file.
ImageElements = dict[Path, list[Element]]
#: The attribute that this reader adds to each `image` element of a video, with its task's id.
VIDEO_ATTRIBUTE = "video_task_id"
FRAME_NAME_PATTERN = re.compile(r"frame_([0-9]{6,9})")


class CvatReader(AnnotationReader):
    name = "CVAT XML"

    def __init__(self, summary: DatasetSummary) -> None:
        super().__init__(summary)
        #: For each file of tracks, the result of `_find_labeled_frame_ranges`.
        self.labeled_frame_ranges: dict[Path, list[float]] = {}

    @cached_property
    def files(self) -> list[Path]:
        return list(self.find_xml_files("annotations"))

    def is_present(self) -> bool:
        return bool(self.files)

    @cached_property
    def resolver(self) -> ImagePathResolver:
        return ImagePathResolver(self.directory)

    def find_splits(self) -> dict[str, ImageElements]:
        images_by_split: dict[str, ImageElements] = defaultdict(lambda: defaultdict(list))
        for file in self.files:
            root = self.parse_xml(file)
            names = root.iterfind("meta/*/labels/label/name")
            self.declared_classes += [normalize_class_name(name.text) for name in names]
            path_names = [file.stem, *reversed(self.directory.get_parent_names(file))]
            _mark_video_frames(root)
            if root.find("track") is not None and root.find("image") is None:
                self.labeled_frame_ranges[file] = _find_labeled_frame_ranges(root)
            for image in [*root.findall("image"), *_iter_track_frames(root)]:
                images_by_split[infer_split(image.get("subset", ""), *path_names)][file].append(
                    image
                )
        return dict(images_by_split)

    def read_split(self, split: str, files: ImageElements) -> Iterable[ImageAnnotations]:
        split_annotations = []
        for source, images in files.items():
            names = [
                f"{image.get('subset', '')}/{image.get('name', '')}".lstrip("/") for image in images
            ]
            paths = self.resolver.resolve_paths(names, source, split)
            for image, name, path in zip(images, names, paths, strict=True):
                # Shapes with the same z_order are drawn in the order of the file.
                shapes = sorted(image, key=lambda shape: parse_float(shape.get("z_order", 0)))
                objects = [
                    _parse_shape(shape) | dict(id=f"<{shape.tag}> of {name}", layer=layer)
                    for layer, shape in enumerate(shapes)
                ]
                size = image.get("width"), image.get("height")
                frame = None
                if (task_id := image.get(VIDEO_ATTRIBUTE)) is not None:
                    frame = VideoFrame(f"{source}:{task_id}", parse_float(image.get("id")))
                split_annotations.append(ImageAnnotations(path, source, objects, size, frame=frame))
        source_by_image: dict[Path | str, Path] = {}
        for entry in split_annotations:
            other_source = source_by_image.setdefault(entry.image, entry.source)
            if other_source != entry.source and isinstance(entry.image, Path):
                raise MmwinError(
                    f"{other_source} and {entry.source} both annotate {entry.image}. Keep one, or "
                    "put each in a directory with its own images."
                )
        return track_progress([*split_annotations, *self._iter_empty_frames(split_annotations)])

    @cached_property
    def frames_by_directory(self) -> dict[Path, list[tuple[int, Path]]]:
        frames = defaultdict(list)
        for image in self.directory.images:
            if match := FRAME_NAME_PATTERN.fullmatch(image.stem):
                frames[image.parent].append((int(match[1]), image))
        return frames

    def _iter_empty_frames(self, annotated: list[ImageAnnotations]) -> Iterator[ImageAnnotations]:
        """Yield the frames in which no track is visible. CVAT exports them as images only."""
        videos = defaultdict(list)
        for entry in annotated:
            if entry.source in self.labeled_frame_ranges and isinstance(entry.image, Path):
                videos[entry.image.parent].append(entry)
        for parent, entries in videos.items():
            frames = sorted(
                (entry.frame.number, entry.frame.video_id) for entry in entries if entry.frame
            )
            used_numbers, sources = dict(frames), {entry.source for entry in entries}
            for number, image in self.frames_by_directory.get(parent, []):
                if number in used_numbers:
                    continue
                for source in sorted(sources):
                    if bisect_right(self.labeled_frame_ranges[source], number) % 2:
                        _, video_id = frames[max(0, bisect_right(frames, (number, "")) - 1)]
                        yield ImageAnnotations(image, source, frame=VideoFrame(video_id, number))
                        break


def _find_labeled_frame_ranges(root: Element) -> list[float]:
    """Return the ascending bounds [start, stop, start, ...] of the frames that the file describes.

    They exclude frames outside the task or job, and gaps between the keyframes of a visible track.
    """
    start, stop = (parse_float(root.findtext(f"meta/*/{tag}_frame")) for tag in ("start", "stop"))
    start, stop = (start, stop + 1) if start <= stop else (0, math.inf)
    gaps = []
    for track in root.findall("track"):
        for shape, next_shape in pairwise(track):
            first, last = (parse_float(element.get("frame")) for element in (shape, next_shape))
            if shape.get("outside") != "1" and first + 1 < last:
                gaps.append((first + 1, last))
    bounds = []
    for gap_start, gap_stop in [*sorted(gaps), (stop, stop)]:
        if start < min(gap_start, stop):
            bounds += [start, min(gap_start, stop)]
        start = max(start, gap_stop)
    return bounds


def _mark_video_frames(root: Element) -> None:
    """Set `VIDEO_ATTRIBUTE` on the images of each task whose mode says that it is a video."""
    is_video = root.findtext("meta/*/mode") == "interpolation"
    video_task_ids = {
        task.findtext("id")
        for task in root.iterfind("meta/project/tasks/task")
        if task.findtext("mode") == "interpolation"
    }
    for image in root.findall("image"):
        if is_video or image.get("task_id", "") in video_task_ids:
            image.set(VIDEO_ATTRIBUTE, image.get("task_id", ""))


def _iter_track_frames(root: Element) -> Iterator[Element]:
    """Yield an `image` element for each frame of a video in which a track is visible."""
    frames: dict[tuple[str, str], list[Element]] = defaultdict(list)
    for track in root.findall("track"):
        for shape in track:
            if shape.get("outside") != "1":
                shape.set("label", track.get("label", ""))
                shape.set("task_id", track.get("task_id", ""))
                shape.set("group_id", track.get("group_id", "0"))
                frames[track.get("subset", ""), shape.get("frame", "")].append(shape)
    for (subset, frame), shapes in frames.items():
        image = Element("image", subset=subset, name=f"frame_{frame.zfill(6)}")
        image.attrib.update({"id": frame, VIDEO_ATTRIBUTE: shapes[0].get("task_id", "")})
        image.extend(shapes)
        yield image


def _parse_shape(shape: Element) -> Annotation:
    def parse_floats(*keys: str) -> list[float]:
        return [parse_float(shape.get(key)) for key in keys]

    group = shape.get("group_id", "0")
    annotation: Annotation = dict(
        name=normalize_class_name(shape.get("label")),
        group=None if group == "0" else group,
        difficult=has_ignore_flag(
            {attribute.get("name"): attribute.text for attribute in shape.findall("attribute")}
        ),
    )
    if shape.tag == "box":
        return (
            annotation
            | create_box(*parse_floats("xtl", "ytl", "xbr", "ybr"))
            | dict(rotation=shape.get("rotation"))
        )
    if shape.tag == "polygon":
        return annotation | create_polygon(
            [*map(parse_float, shape.get("points", "").replace(";", ",").split(","))]
        )
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = parse_floats("cx", "cy", "rx", "ry")
        return annotation | create_ellipse(
            x, y, radius_x, radius_y, parse_float(shape.get("rotation", 0))
        )
    if shape.tag != "mask":
        return dict(skip_reason=f"its shape type, {shape.tag}, has no area")
    try:  # Row-major RLE within the mask's box, starting with background.
        left, top, width, height = map(int, parse_floats("left", "top", "width", "height"))
        rle_counts = np.array(shape.get("rle", "").split(","), np.int64)
        if rle_counts.sum() == width * height <= MAX_PIXELS:
            pixels = np.repeat(np.arange(len(rle_counts)) % 2 == 1, rle_counts).reshape(
                height, width
            )
            return annotation | dict(patch=(left, top, pixels))
    except (OverflowError, ValueError):
        pass
    return dict(invalid_reason="its RLE counts do not sum to its box area")

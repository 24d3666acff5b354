"""Read COCO JSON, as written by COCO, Roboflow, CVAT and custom scripts."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from mmwin.data.inspection.directory import infer_split, strip_image_extension, tokenize_name
from mmwin.data.inspection.path_resolver import ImagePathResolver
from mmwin.data.inspection.summary import track_progress
from mmwin.data.readers.annotations import (
    Annotation,
    has_ignore_flag,
    normalize_class_name,
    parse_float,
)
from mmwin.data.readers.base import AnnotationReader, ImageAnnotations, VideoFrame, parse_json
from mmwin.errors import MmwinError, format_items

REQUIRED_FIELDS = {
    "images": ("id", "file_name"),
    "categories": ("id", "name"),
    "annotations": ("image_id", "category_id"),
}
#: The fields of an `Annotation` that only readers set. A file's own are unrelated.
READER_FIELDS = ("group", "layer", "patch", "stroke", "invalid_reason", "skip_reason")
#: A split's only JSON file is assumed to be COCO from this size on, to avoid parsing it twice.
MIN_UNCHECKED_FILE_BYTES = 2**22
#: The fields of an image that name its video and its position in it, in COCO's video variants.
VIDEO_FIELDS = ("video_id", "vid_id", "seq_id", "sequence_id", "video")
FRAME_FIELDS = ("frame_id", "frame_index", "frame_num", "frame_number")


class CocoReader(AnnotationReader):
    name = "COCO JSON"

    def is_present(self) -> bool:
        return bool(self.files)

    @cached_property
    def files(self) -> dict[str, list[Path]]:
        directory, candidates = self.directory, defaultdict(list)
        image_stems = {image.stem for image in directory.images}
        files = [
            file
            for file in directory.find_files(".json")
            if strip_image_extension(file.stem) not in image_stems
        ]
        instance_directories = {
            file.parent for file in files if "instances" in tokenize_name(file.stem)
        }
        for file in files:
            if file.parent not in instance_directories or not {"captions", "keypoints"} & {
                *tokenize_name(file.stem)
            }:
                candidates[
                    infer_split(file.stem, *reversed(directory.get_parent_names(file)))
                ].append(file)
        for split, files in candidates.items():
            if not split or len(files) > 1 or files[0].stat().st_size < MIN_UNCHECKED_FILE_BYTES:
                files[:] = [file for file in files if _is_coco(parse_json(directory, file))]
        return {split: files for split, files in candidates.items() if files}

    @cached_property
    def resolver(self) -> ImagePathResolver:
        return ImagePathResolver(self.directory)

    def find_splits(self) -> dict[str, Path]:
        for split, files in self.files.items():
            if len(files) > 1:
                raise MmwinError(
                    f"{self.directory.root} has several annotation files for the {split or 'same'} "
                    f"split: {format_items([*map(self.directory.get_relative_path, files)])}. "
                    "Keep one for each split, "
                    "with train, val or test in its file or directory name."
                )
        return {split: files[0] for split, files in self.files.items()}

    def read_split(self, split: str, source: Path) -> Iterable[ImageAnnotations] | None:
        coco = parse_json(self.directory, source)
        if not _is_coco(coco) or (split == "test" and not coco["annotations"]):
            return None
        _check_required_fields(coco, source)
        categories = _index_by_id(coco, "categories", source)
        class_by_id = {
            key: normalize_class_name(category["name"]) for key, category in categories.items()
        }
        self.declared_classes[:0] = [
            class_by_id[key] for key in sorted(class_by_id, key=lambda key: (len(key), key))
        ]
        images = _index_by_id(coco, "images", source)
        self._fix_crowd_flags(coco["annotations"], source)

        objects_by_image = defaultdict(list)
        for raw in coco["annotations"]:
            if _normalize_id(raw["category_id"]) not in class_by_id:
                raise MmwinError(
                    f"{source}: annotation {raw.get('id')} has category_id "
                    f"{raw['category_id']!r}, but the category ids are "
                    f"{format_items(class_by_id, 10)}. Add the category, or fix the id."
                )
            for key in READER_FIELDS:
                raw.pop(key, None)
            raw.update(
                name=class_by_id[_normalize_id(raw["category_id"])],
                id=f"annotation {raw.get('id')}",
            )
            if isinstance(attributes := raw.get("attributes"), dict):  # Written by CVAT.
                raw.setdefault("rotation", attributes.get("rotation"))
                if has_ignore_flag(attributes):
                    raw["difficult"] = 1
            objects_by_image[_normalize_id(raw["image_id"])].append(raw)
            if _normalize_id(raw["image_id"]) not in images:
                name = f"{raw['id']} in {self.directory.get_relative_path(source)}"
                self.summary.drop(split, name, "its image_id is not among the images", "objects")

        file_names = [str(image["file_name"]) for image in images.values()]
        files = self.resolver.resolve_paths(file_names, source, split)
        split_annotations = [
            ImageAnnotations(
                file,
                source,
                objects_by_image[key],
                (image.get("width"), image.get("height")),
                id=image["id"],
            )
            for (key, image), file in zip(images.items(), files, strict=True)
        ]
        has_tracks = any(map(_is_tracked, coco["annotations"]))
        for image_annotations, image in zip(split_annotations, images.values(), strict=True):
            image_annotations.frame = _get_frame(image, has_tracks)
        return track_progress(split_annotations)

    def _fix_crowd_flags(self, annotations: list[Annotation], source: Path) -> None:
        """Clear `iscrowd` where a tool, such as CVAT, sets it only to indicate an RLE mask."""
        rle_annotations = [raw for raw in annotations if isinstance(raw.get("segmentation"), dict)]
        is_from_cvat = all("attributes" in raw for raw in rle_annotations)
        are_all_crowds = rle_annotations and all(raw.get("iscrowd") for raw in rle_annotations)
        if are_all_crowds and (is_from_cvat or len(rle_annotations) > len(annotations) / 2):
            for raw in rle_annotations:
                raw["iscrowd"] = 0
            self.summary.notes.append(
                f"{self.directory.get_relative_path(source)} marks all {len(rle_annotations):,} "
                "RLE masks as iscrowd=1. They are treated as single objects."
            )


def _is_tracked(annotation: Annotation) -> bool:
    attributes = annotation.get("attributes")  # Written by CVAT.
    is_cvat_track = isinstance(attributes, dict) and "track_id" in attributes
    return is_cvat_track or parse_float(annotation.get("track_id", -1)) >= 0


def _get_frame(image: dict[str, Any], has_tracks: bool) -> VideoFrame | None:
    """In a file with tracks and no video ids, each directory of images is one video."""
    video_id = next((image[key] for key in VIDEO_FIELDS if image.get(key) is not None), None)
    if video_id is None and has_tracks:
        video_id = "/" + str(image["file_name"]).replace("\\", "/").rpartition("/")[0]
    if video_id in (None, "", -1):  # -1 marks the still images of a mixed dataset.
        return None
    frame_numbers = (parse_float(image.get(key)) for key in FRAME_FIELDS)
    return VideoFrame(_normalize_id(video_id), next(filter(math.isfinite, frame_numbers), 0))


def _is_coco(contents: Any) -> bool:
    return isinstance(contents, dict) and "images" in contents and "annotations" in contents


def _normalize_id(value: Any) -> str:
    """Return the same string for 7, 7.0 and "7"."""
    return str(value).removesuffix(".0")


def _check_required_fields(coco: dict[str, Any], source: Path) -> None:
    for section, fields in REQUIRED_FIELDS.items():
        if not isinstance(coco.get(section), list):
            raise MmwinError(f"{source} has no list of {section}. Export it in COCO's format.")
        for index, entry in enumerate(coco[section]):
            for name in fields:
                value = entry.get(name) if isinstance(entry, dict) else None
                if value is None or (isinstance(value, str) and not value.strip()):
                    raise MmwinError(
                        f"{source}: entry {index} of {section} has no {name}. "
                        "Export the file in COCO's format for object detection."
                    )


def _index_by_id(coco: dict[str, Any], section: str, source: Path) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for entry in coco[section]:
        if entries.setdefault(_normalize_id(entry["id"]), entry) != entry:
            raise MmwinError(
                f"{source}: two {section} have the id {entry['id']!r}, so their annotations "
                "are ambiguous. Make the ids unique."
            )
    return entries

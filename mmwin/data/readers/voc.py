"""Read Pascal VOC XML, as written by VOC, LabelImg, roLabelImg, Roboflow and CVAT."""

import math
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from xml.etree.ElementTree import Element

from mmwin.data.readers.annotations import (
    Annotation,
    create_box,
    create_polygon,
    has_ignore_flag,
    normalize_class_name,
    parse_float,
)
from mmwin.data.readers.base import ImageAnnotations, SidecarPairs, SidecarReader, VideoFrame

#: The offsets of (xmin, ymin, xmax, ymax) from continuous coordinates that start at 0. The VOC
#: devkit's boxes are inclusive ranges of pixels, which it counts from 1.
DEVKIT_OFFSETS, ROBOFLOW_OFFSETS, NO_OFFSETS = (1, 1, 0, 0), (1, 1, 1, 1), (0, 0, 0, 0)


class PascalVocReader(SidecarReader):
    name, suffix = "Pascal VOC", ".xml"

    def is_present(self) -> bool:
        return bool(self.matching_files) and any(self.find_xml_files("annotation"))

    def read_split(self, split: str, files: SidecarPairs) -> Iterator[ImageAnnotations]:
        """Treat each directory of XML files in which an object has a track id as one video."""
        split_annotations = list(super().read_split(split, files))
        video_directories = {
            image_annotations.source.parent
            for image_annotations in split_annotations
            if any(annotation["is_tracked"] for annotation in image_annotations.objects)
        }
        for image_annotations in split_annotations:
            if image_annotations.source.parent in video_directories:
                image_annotations.frame = VideoFrame(str(image_annotations.source.parent))
            yield image_annotations

    def parse_file(self, file: Path, image: Path) -> ImageAnnotations | None:
        root = self.parse_xml(file)
        if root.tag.rpartition("}")[2] != "annotation":
            return None
        if "}" in root.tag:  # Strip the default namespace.
            for element in root.iter():
                element.tag = element.tag.rpartition("}")[2]
        offsets = _get_offsets(root)
        objects = [
            _parse_object(element, offsets) | dict(id=f"object {object_number}")
            for object_number, element in enumerate(root.findall("object"), 1)
        ]
        size = root.findtext("size/width"), root.findtext("size/height")
        return ImageAnnotations(image, file, objects, size)


def _get_offsets(root: Element) -> tuple[int, ...]:
    """Return the offsets of the tool that `source` names. LabelImg and CVAT name none."""
    starts = (root.iterfind(f"object/bndbox/{tag}") for tag in ("xmin", "ymin"))
    if any(parse_float(start.text) < 1 for start in chain(*starts)):  # It was edited or converted.
        return NO_OFFSETS
    source = f"{root.findtext('source/database')} {root.findtext('source/annotation')}".lower()
    if "roboflow" in source:
        return ROBOFLOW_OFFSETS
    return DEVKIT_OFFSETS if re.search(r"pascal voc|\bvoc ?20", source) else NO_OFFSETS


def _parse_object(element: Element, offsets: tuple[int, ...]) -> Annotation:
    """Parse an `object` element. Its `part` children, such as a person's hands, are ignored."""
    fields = {child.tag: child.text for child in element}
    attributes = {  # Written by CVAT.
        attribute.findtext("name"): attribute.findtext("value")
        for attribute in element.findall("attributes/attribute")
    }
    annotation: Annotation = dict(
        name=normalize_class_name(element.findtext("name")),
        difficult=has_ignore_flag(fields) or has_ignore_flag(attributes),
        is_tracked="trackid" in fields or "track_id" in attributes,
    )
    if (polygon := element.find("polygon")) is not None and len(polygon):
        return annotation | create_polygon(
            [parse_float(child.text) for child in polygon.iter() if child.tag[0] in "xy"]
        )
    if (rotated_box := element.find("robndbox")) is not None:
        x, y, width, height, angle = _parse_floats(rotated_box, "cx", "cy", "w", "h", "angle")
        bbox = [x - width / 2, y - height / 2, width, height]
        return annotation | dict(bbox=bbox, rotation=math.degrees(angle))
    annotation["rotation"] = attributes.get("rotation")
    if (corners := element.find("bndbox")) is None:
        return annotation
    values = _parse_floats(corners, "xmin", "ymin", "xmax", "ymax")
    return annotation | create_box(
        *(value - offset for value, offset in zip(values, offsets, strict=True))
    )


def _parse_floats(element: Element, *tags: str) -> list[float]:
    return [parse_float(element.findtext(tag)) for tag in tags]

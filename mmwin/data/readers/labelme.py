"""Read LabelMe JSON, as written by LabelMe and derived tools."""

import base64
import io
import math
import os
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from mmwin.data.inspection.image_header import compute_digest
from mmwin.data.inspection.pairing import FilePairer, normalize_stem
from mmwin.data.readers.annotations import (
    Annotation,
    create_box,
    create_ellipse,
    create_polygon,
    get_box_corners,
    has_ignore_flag,
    has_mask,
    normalize_class_name,
    parse_float,
)
from mmwin.data.readers.base import ImageAnnotations, SidecarReader, parse_json
from mmwin.errors import MmwinError
from mmwin.utils.fileio import FilePairs

#: The width in pixels at which LabelMe draws a line into a label mask.
LINE_WIDTH = 10
#: An embedded image is a re-encoded copy of a file if their thumbnails correlate this well.
MIN_COPY_CORRELATION = 0.9
#: The extension of an embedded image, by its first two bytes. Decoders go by the contents.
EMBEDDED_SUFFIXES = {b"\x89P": ".png", b"II": ".tif", b"MM": ".tif"}


class LabelMeReader(SidecarReader):
    name, suffix = "LabelMe", ".json"
    #: Whether any shape is not a rectangle. Then rectangles are masks too.
    has_masks = False

    def is_present(self) -> bool:
        files = [*self.matching_files[:8], *self.directory.find_files(self.suffix)[:8]]
        return any(_get_shapes(parse_json(self.directory, file)) is not None for file in files)

    def find_label_files(self) -> list[Path]:
        return self.directory.find_files(self.suffix)

    def match_files(self, pairer: FilePairer, images: list[Path], files: list[Path]) -> FilePairs:
        """Pair each file with its `imagePath` or, if that is missing, with an image of its name.

        A file that has only an embedded image is paired with itself.
        """
        existing_images = set(self.directory.images)
        image_by_name = {(image.parent, normalize_stem(image)): image for image in images}
        file_by_image: dict[Path, Path] = {}
        unresolved_files, embedding_files = [], set()
        for file in files:
            if (shapes := _get_shapes(contents := parse_json(self.directory, file))) is None:
                continue
            self.has_masks = self.has_masks or any(
                has_mask(raw) or "stroke" in raw for raw in map(_parse_shape, shapes)
            )
            image_path = str(contents.get("imagePath")).replace("\\", "/")
            image = Path(os.path.normpath(file.parent / image_path))
            if contents.get("imageData"):
                embedding_files.add(file)
            if image not in existing_images:
                unresolved_files.append(file)
                continue
            namesake = image_by_name.get((image.parent, normalize_stem(file)), image)
            if normalize_stem(namesake) != normalize_stem(image):
                if file not in embedding_files:
                    raise MmwinError(
                        f"{file} has the imagePath {image_path!r}, but is named for {namesake}. "
                        "Correct `imagePath`, or rename the file."
                    )
                unresolved_files.append(file)  # `parse_file` compares the embedded image.
            elif file_by_image.setdefault(image, file) != file:
                raise MmwinError(
                    f"{file_by_image[image]} and {file} both annotate {image}. Keep one, or "
                    "correct its `imagePath`."
                )
        other_images = [image for image in images if image not in file_by_image]
        pairs = pairer.match_files(other_images if unresolved_files else [], unresolved_files)
        matched = [*file_by_image.items(), *pairs.matched]
        matched += [(file, file) for file in pairs.unmatched_targets if file in embedding_files]
        missing = [file for file in pairs.unmatched_targets if file not in embedding_files]
        return FilePairs(sorted(matched), [], missing)

    def parse_file(self, file: Path, image: Path) -> ImageAnnotations:
        contents = parse_json(self.directory, file)
        objects: list[Annotation] = [
            _parse_shape(shape) | dict(id=f"shape {shape_number}", layer=shape_number)
            for shape_number, shape in enumerate(contents["shapes"], 1)
        ]
        for raw in objects if self.has_masks else ():
            if "bbox" in raw:
                raw.setdefault("segmentation", [get_box_corners(raw["bbox"])])
        if contents.get("imageData"):
            image = self._select_image(file, image, contents["imageData"])
        size = contents.get("imageWidth"), contents.get("imageHeight")
        return ImageAnnotations(image, file, objects, size)

    def _select_image(self, file: Path, image: Path, image_data: Any) -> Path:
        """Return `image` if it is a copy of the embedded image, or else extract that one."""
        try:
            data = base64.b64decode(image_data)
        except (TypeError, ValueError) as error:
            raise MmwinError(f"{file}: `imageData` is not Base64. Set it to null.") from error
        if image != file and _is_copy(data, image):
            return image
        name = f"{file.stem[:50]}-{compute_digest(data)}{EMBEDDED_SUFFIXES.get(data[:2], '.jpg')}"
        return self.summary.save_file(f"embedded_images/{name}", data)


def _is_copy(data: bytes, image: Path) -> bool:
    """Return whether the file `image` may hold the same picture as the encoded `data`."""
    try:
        if (file_data := image.read_bytes()) == data:
            return True
        embedded, stored = (
            cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_GRAYSCALE)
            for encoded in (data, file_data)
        )
    except (OSError, cv2.error):
        return not data
    if embedded is None or stored is None:  # OpenCV does not read every TIFF.
        return True
    if embedded.shape != stored.shape:
        return False
    first, second = (
        cv2.resize(pixels.astype(np.float32), (16, 16), interpolation=cv2.INTER_AREA).ravel()
        for pixels in (embedded, stored)
    )
    if np.abs(first - second).max() < 3 or not (first.std() and second.std()):
        return True
    return bool(np.corrcoef(first, second)[0, 1] > MIN_COPY_CORRELATION)


def _get_shapes(contents: Any) -> list[Any] | None:
    shapes = contents.get("shapes") if isinstance(contents, dict) else None
    return shapes if isinstance(shapes, list) else None


def _parse_shape(shape: Any) -> Annotation:
    try:
        coordinates = [parse_float(value) for x, y in shape["points"] for value in (x, y)]
        if not math.isfinite(sum(coordinates)):
            return dict(invalid_reason="its points are not numbers")
        annotation = dict(
            name=normalize_class_name(shape.get("label")), group=shape.get("group_id")
        )
        annotation["difficult"] = has_ignore_flag(shape) or has_ignore_flag(shape.get("flags"))
        return annotation | _parse_geometry(
            shape, str(shape.get("shape_type") or "polygon").strip().lower(), coordinates
        )
    except (KeyError, OSError, OverflowError, SyntaxError, TypeError, ValueError):
        return dict(invalid_reason="its points do not match its shape_type")


def _parse_geometry(shape: dict[str, Any], shape_type: str, coordinates: list[float]) -> Annotation:
    if shape_type in ("polygon", "rotation", "oriented_rectangle"):
        return create_polygon(coordinates)
    if shape_type == "rectangle":
        return create_box(
            min(coordinates[::2]),
            min(coordinates[1::2]),
            max(coordinates[::2]),
            max(coordinates[1::2]),
        )
    if shape_type == "circle":
        x, y, rim_x, rim_y = coordinates
        radius = math.hypot(rim_x - x, rim_y - y)
        return create_ellipse(x, y, radius, radius)
    if shape_type == "mask":
        left, top, _, _ = coordinates
        pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(shape["mask"]))).convert("L"))
        return dict(patch=(round(left), round(top), pixels > 0))
    skipped = dict(skip_reason=f"its shape_type, {shape_type}, has no area")
    if shape_type in ("line", "linestrip"):
        return skipped | dict(stroke=_create_stroke(coordinates))
    if shape_type in ("point", "points"):
        return skipped
    return dict(invalid_reason=f"its shape_type, {shape_type!r}, is unknown")


def _create_stroke(coordinates: list[float]) -> list[list[float]]:
    """Return polygons that cover a line of `LINE_WIDTH` with round joints."""
    points, polygons = list(zip(coordinates[::2], coordinates[1::2], strict=True)), []
    for (x1, y1), (x2, y2) in pairwise(points):
        length = math.hypot(x2 - x1, y2 - y1)
        bbox = [(x1 + x2 - length) / 2, (y1 + y2 - LINE_WIDTH) / 2, length, LINE_WIDTH]
        polygons.append(get_box_corners(bbox, math.degrees(math.atan2(y2 - y1, x2 - x1))))
    for x, y in points[1:-1]:
        polygons += create_ellipse(x, y, LINE_WIDTH / 2, LINE_WIDTH / 2)["segmentation"]
    return polygons

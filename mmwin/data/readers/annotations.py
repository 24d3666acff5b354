"""Normalize annotations to a COCO form that both MMDetection and pycocotools read correctly."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from mmwin.data.inspection.directory import normalize_unicode
from mmwin.errors import import_optional

# MMDetection depends on pycocotools, so only segmentation from polygons can lack it.
coco_masks = import_optional("pycocotools.mask", "pycocotools")

#: COCO's `bbox`, `segmentation`, `area` and `iscrowd`, and the class `name`. After
#: `normalize_annotation`, each ignored annotation has `iscrowd`, and a single ignored object also
#: has `difficult`. A reader may add a box's `rotation` in degrees, a mask as a `patch` (left, top,
#: pixels), a `layer` in the drawing order, a `group` whose members form one object, an
#: `invalid_reason` or a `skip_reason`. A skipped line or point may have a `stroke`: the polygons
#: that it covers in semantic segmentation.
Annotation = dict[str, Any]
#: An image's width and height.
WidthHeight = tuple[int, int]
#: The attributes with which formats exclude an object from training and evaluation.
IGNORE_FLAGS = ("difficult", "ignore")


class InvalidAnnotationError(Exception):
    """An annotation cannot be used for training. The message is the reason."""


class MaskSizeError(Exception):
    """The size of an RLE mask differs from the size of its image."""


def normalize_class_name(raw: Any) -> str:
    return "" if raw is None else normalize_unicode(str(raw)).strip()


def parse_float(value: Any) -> float:
    """Return `value` as a float, or NaN if it is not numeric. Some exporters quote numbers."""
    if isinstance(value, str) and "_" in value:  # Python would read 1_0 as 10.
        return math.nan
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def parse_flag(value: Any) -> bool:
    """Return a flag that an exporter wrote as a number, a boolean or the text of either."""
    return parse_float(value) > 0 or str(value).strip().lower() == "true"


def has_ignore_flag(attributes: Any) -> bool:
    """Return whether `attributes` is a dict that marks one object as difficult or ignored."""
    return isinstance(attributes, dict) and any(
        parse_flag(attributes[key]) for key in IGNORE_FLAGS if key in attributes
    )


def is_ignored(raw: Annotation) -> bool:
    return parse_flag(raw.get("iscrowd", 0)) or has_ignore_flag(raw)


def create_box(left: float, top: float, right: float, bottom: float) -> Annotation:
    """Return an annotation with a `bbox`. The corners may be in either order."""
    return dict(bbox=[min(left, right), min(top, bottom), abs(right - left), abs(bottom - top)])


def create_polygon(points: list[float]) -> Annotation:
    """Return an annotation with `bbox` and `segmentation` for `points`, [x1, y1, x2, y2, ...]."""
    if len(points) < 6 or len(points) % 2 or not math.isfinite(sum(points)):
        return dict(invalid_reason="its polygon is not three or more points x, y")
    xs, ys = points[::2], points[1::2]
    return create_box(min(xs), min(ys), max(xs), max(ys)) | dict(segmentation=[points])


def create_ellipse(
    x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0
) -> Annotation:
    """Return a polygon annotation for an ellipse centered at (x, y), rotated clockwise."""
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    return create_polygon(
        _rotate_points(radius_x * np.cos(angles) + 1j * radius_y * np.sin(angles), x, y, degrees)
    )


def get_box_corners(bbox: list[float], degrees: float = 0) -> list[float]:
    """Return the corners of `bbox`, [x, y, width, height], rotated clockwise about its center."""
    x, y, width, height = bbox
    corners = np.array([-1, 1, 1, -1]) * width / 2 + 1j * np.array([-1, -1, 1, 1]) * height / 2
    return _rotate_points(corners, x + width / 2, y + height / 2, degrees)


def _rotate_points(offsets: np.ndarray, x: float, y: float, degrees: float) -> list[float]:
    points = offsets * np.exp(1j * np.radians(degrees)) + complex(x, y)
    return np.column_stack([points.real, points.imag]).round(3).ravel().tolist()


def scale_to_pixels(raw: Annotation, size: WidthHeight) -> Annotation:
    """Convert coordinates that are fractions of the image's `size` to pixels."""

    def scale_points(values: list[float]) -> list[float]:
        return [round(value * size[index % 2], 3) for index, value in enumerate(values)]

    if "bbox" not in raw or "skip_reason" in raw:
        return raw
    return raw | dict(
        bbox=scale_points(raw["bbox"]),
        segmentation=[*map(scale_points, raw.get("segmentation", ()))],
    )


def has_mask(raw: Annotation) -> bool:
    return bool(raw.get("segmentation") or "patch" in raw)


def merge_groups(objects: list[Annotation], size: WidthHeight) -> list[Annotation]:
    """Merge masks with the same class and `group`, such as an occluded car's two ends."""
    merged: list[Annotation] = []
    groups: dict[tuple[str, str], list[Annotation]] = defaultdict(list)
    for raw in objects:
        is_part = raw.get("group") is not None and has_mask(raw) and "invalid_reason" not in raw
        (groups[raw["name"], str(raw["group"])] if is_part else merged).append(raw)
    for parts in groups.values():
        if any("patch" in part for part in parts):
            mask = _decode_counts(
                coco_masks.merge(
                    [convert_to_rle(_get_segmentation(part, size), size) for part in parts]
                )
            )
            geometry: Annotation = dict(segmentation=mask)
        else:
            polygons = [points for part in parts for points in part["segmentation"]]
            geometry = create_polygon([value for points in polygons for value in points])
            geometry["segmentation"] = polygons
        merged.append(
            {key: value for key, value in parts[0].items() if key not in ("bbox", "patch")}
            | geometry
        )
    return merged


def normalize_annotation(raw: Annotation, size: WidthHeight, with_mask: bool) -> Annotation:
    """Return `bbox`, `area`, `iscrowd` and, if `with_mask`, `segmentation`.

    Args:
        raw: The annotation from a reader, in pixels.
        size: The image's (width, height).
        with_mask: Whether an object that is not ignored must have a mask.

    Raises:
        InvalidAnnotationError: The box or mask is missing, malformed or outside the image.
        MaskSizeError: An RLE mask does not match `size`.
    """
    if "invalid_reason" in raw:
        raise InvalidAnnotationError(raw["invalid_reason"])
    bbox, area = raw.get("bbox"), parse_float(raw.get("area"))
    degrees = parse_float(raw.get("rotation") or 0)
    if degrees and has_mask(raw):  # The mask is already rotated, but its box may not be.
        bbox, degrees = None, 0
    mask = _get_segmentation(raw, size) if with_mask or not bbox else None
    if with_mask and not mask and not is_ignored(raw):
        raise InvalidAnnotationError("it has no mask")
    if mask and not (bbox and area > 0):
        rle = convert_to_rle(mask, size)
        bbox, area = bbox or coco_masks.toBbox(rle).tolist(), float(coco_masks.area(rle))
        if not area:
            raise InvalidAnnotationError("its mask is empty")

    bbox = [parse_float(value) for value in bbox] if isinstance(bbox, list) else []
    if len(bbox) != 4 or not math.isfinite(sum(bbox)):
        raise InvalidAnnotationError("its box is not four numbers")
    if min(bbox[2:]) < 1:
        raise InvalidAnnotationError("its box is under a pixel wide or high")
    if degrees:
        if not math.isfinite(degrees):
            raise InvalidAnnotationError("its rotation is not a number of degrees")
        bbox, area = create_polygon(get_box_corners(bbox, degrees))["bbox"], 0
    x, y, width, height = bbox
    if x >= size[0] or y >= size[1] or x + width <= 0 or y + height <= 0:
        raise InvalidAnnotationError("its box lies outside the image")

    ignored = is_ignored(raw)
    normalized = dict(bbox=bbox, area=area if area > 0 else width * height, iscrowd=int(ignored))
    if ignored and (parse_flag(raw.get("difficult")) or not parse_flag(raw.get("iscrowd"))):
        normalized["difficult"] = 1
    # Only an ignored annotation can lack a mask here. Dropping it would make it background.
    return (
        normalized | dict(segmentation=mask or [get_box_corners(bbox)]) if with_mask else normalized
    )


def convert_to_rle(mask: Any, size: WidthHeight) -> dict[str, Any]:
    """Convert a normalized `segmentation` to pycocotools' compressed RLE."""
    if isinstance(mask, list):
        return coco_masks.merge(coco_masks.frPyObjects(mask, size[1], size[0]))
    if isinstance(mask["counts"], str):
        return mask
    return coco_masks.frPyObjects(mask, size[1], size[0])


def decode_mask_patch(mask: Any, size: WidthHeight) -> tuple[int, int, np.ndarray]:
    """Decode a normalized `segmentation` to (left, top, boolean `(h, w)` array).

    For polygons, the time is proportional to the area of their bounding box, not of the image.
    """
    if not isinstance(mask, list):
        return 0, 0, coco_masks.decode(convert_to_rle(mask, size)).view(bool)
    polygons = [np.reshape(points, (-1, 2)) for points in mask]
    corners = np.concatenate(polygons)
    start = np.floor(corners.min(0)).clip(0, np.subtract(size, 1)).astype(int)
    width, height = (np.ceil(corners.max(0)).clip(start + 1, size) - start).astype(int).tolist()
    shifted = [(points - start).ravel().tolist() for points in polygons]
    left, top = start.tolist()
    return left, top, coco_masks.decode(convert_to_rle(shifted, (width, height))).view(bool)


def draw_regions(regions: Iterable[Annotation], size: WidthHeight, fill: int = 0) -> np.ndarray:
    """Return an `(H, W)` array with each region's `value`, drawn in order over `fill`."""
    values = np.full(size[::-1], fill, np.int32)
    for region in regions:
        left, top, mask = decode_mask_patch(region["segmentation"], size)
        values[top : top + mask.shape[0], left : left + mask.shape[1]][mask] = region["value"]
    return values


def _get_segmentation(raw: Annotation, size: WidthHeight) -> Any:
    mask, shape = raw.get("segmentation"), [size[1], size[0]]
    if "patch" in raw:
        left, top, pixels = raw["patch"]
        full_mask = np.zeros(shape, np.uint8, order="F")
        destination = full_mask[max(top, 0) :, max(left, 0) :]
        source = pixels[max(-top, 0) :, max(-left, 0) :][
            : destination.shape[0], : destination.shape[1]
        ]
        destination[: source.shape[0], : source.shape[1]] = source
        return _decode_counts(coco_masks.encode(full_mask))
    if isinstance(mask, dict) and mask.get("counts"):
        if mask.get("size") != shape:
            raise MaskSizeError(
                f"size {mask.get('size')}, but its image's [height, width] is {shape}"
            )
        if not _is_valid_rle(mask["counts"], size[0] * size[1]):
            raise InvalidAnnotationError("its RLE counts do not sum to the image area")
        return dict(size=shape, counts=mask["counts"])
    if not mask or not isinstance(mask, list):
        return None
    polygons = mask if isinstance(mask[0], list) else [mask]
    if not all(math.isfinite(_sum_or_nan(points)) and len(points) % 2 == 0 for points in polygons):
        raise InvalidAnnotationError("its polygon is not a list of numbers x, y, x, y, ...")
    if any(points and max(max(points), -min(points)) > 10 * max(size) for points in polygons):
        raise InvalidAnnotationError("its polygon extends far outside the image")
    return [points for points in polygons if len(points) >= 6]


def _is_valid_rle(counts: Any, pixel_count: int) -> bool:
    """Return whether `counts` cover the image. pycocotools does not check its buffer's bounds."""
    if isinstance(counts, str):
        counts = _parse_compressed_counts(counts)
    return _sum_or_nan(counts) == pixel_count and min(counts) >= 0


def _parse_compressed_counts(text: str) -> list[int]:
    """Return the run lengths in COCO's compressed RLE string, or [] if it is malformed.

    A number is a sequence of signed 5-bit groups, least significant first. From the fourth on, it
    is the difference from the run length two positions earlier.
    """
    groups = np.frombuffer(text.encode(errors="replace"), np.uint8).astype(np.int64) - ord("0")
    if groups.min() < 0 or groups.max() > 63 or groups[-1] > 31:
        return []
    ends = np.flatnonzero(groups < 32)
    starts = np.concatenate([[0], ends[:-1] + 1])
    lengths = ends - starts + 1
    if lengths.max() > 7:
        return []
    digits = groups & 31
    digits[ends] -= 32 * (digits[ends] > 15)
    shifts = 5 * (np.arange(len(groups)) - np.repeat(starts, lengths))
    counts = np.add.reduceat(digits << shifts, starts)
    for start in (1, 2):
        counts[start::2] = counts[start::2].cumsum()
    return counts.tolist()


def _decode_counts(rle: dict[str, Any]) -> dict[str, Any]:
    return rle | dict(counts=rle["counts"].decode())


def _sum_or_nan(values: Any) -> float:
    try:
        return float(sum(values))
    except (TypeError, OverflowError):
        return math.nan

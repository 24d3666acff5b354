"""Label maps of public datasets whose masks are distributed without a class file."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from mmwin.data.readers.label_map import IGNORE_LABEL, LabelMap
from mmwin.data.readers.mask_directories import remove_mask_copies
from mmwin.data.readers.masks import MaskInfo, MaskValue, format_hex_color, inspect_mask
from mmwin.errors import MmwinError

CITYSCAPES_PATTERN = re.compile(r"(.+)_gtFine_(\w+)")
#: Cityscapes has several masks per image. The type with the most files is read; ties go to the
#: first in this list.
CITYSCAPES_MASK_TYPES = ["labelTrainIds", "labelIds", "instanceIds", "color"]
#: The label id of each of the 19 classes that Cityscapes evaluates. It ignores the other 15.
CITYSCAPES_IDS = [7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33]
CAMVID_PATTERN = re.compile(r"(0001TP|0006R0|0016E5|Seq05VD)_f?\d+")
#: In the order of SegNet's release, whose twelfth value marks pixels without a label.
CAMVID_CLASSES = [
    *("sky", "building", "pole", "road", "pavement", "tree", "sign", "fence", "car"),
    *("pedestrian", "bicyclist"),
]
PASCAL_VOC_PATTERN = re.compile(r"20(0[7-9]|1[0-2])_\d{6}")


def remove_redundant_masks(images: Iterable[Path]) -> list[Path]:
    """Remove the masks that duplicate another mask in a different encoding, or are placeholders."""
    other_files, masks_by_type = [], defaultdict(list)
    for file in remove_mask_copies(images):
        if match := CITYSCAPES_PATTERN.fullmatch(file.stem):
            masks_by_type[match[2]].append(file)
        elif file.parent.name != "SegmentationObject":
            other_files.append(file)
    masks = max((masks_by_type[mask_type] for mask_type in CITYSCAPES_MASK_TYPES), key=len)
    if not masks:
        return other_files
    test_masks = {file for file in masks if file.parent.parent.name == "test"}
    if all(map(_is_cityscapes_placeholder, test_masks)):
        masks = [file for file in masks if file not in test_masks]
    # The extra training images have only coarse masks.
    return [file for file in other_files if file.parent.parent.name != "train_extra"] + masks


def _is_cityscapes_placeholder(file: Path) -> bool:
    """Return whether a mask marks only unscored areas, as those of the official test split do."""
    try:
        mask = inspect_mask(file)
    except MmwinError:  # It is reported when its split is read.
        return False
    unscored_values = {255} if file.stem.endswith("labelTrainIds") else {0, 1, 2, 3}
    return mask.get_values(by_color=False) <= unscored_values


def find_public_label_map(masks: Sequence[MaskInfo]) -> LabelMap | None:
    """Return the label map of the public dataset whose naming all `masks` match, or None."""
    from mmseg.datasets import CityscapesDataset, PascalVOCDataset

    stems = [mask.file.stem for mask in masks]
    values = {value for mask in masks for value in mask.get_values(by_color=False)}
    if all(map(CAMVID_PATTERN.fullmatch, stems)) and values <= set(range(12)):
        return LabelMap("CamVid", dict(enumerate([*CAMVID_CLASSES, IGNORE_LABEL])))
    if (
        all(map(PASCAL_VOC_PATTERN.fullmatch, stems))
        and masks[0].file.parent.name == "SegmentationClass"
    ):
        border: dict[MaskValue, str] = {255: IGNORE_LABEL, "#e0e0c0": IGNORE_LABEL}
        return LabelMap(
            "Pascal VOC", _map_values_to_classes(PascalVOCDataset.METAINFO, range(21)) | border
        )
    if not all(map(CITYSCAPES_PATTERN.fullmatch, stems)):
        return None
    if stems[0].endswith("labelTrainIds"):
        return LabelMap("Cityscapes", _map_values_to_classes(CityscapesDataset.METAINFO, range(19)))
    class_by_value = _map_values_to_classes(CityscapesDataset.METAINFO, CITYSCAPES_IDS)
    for value in sorted(values - class_by_value.keys(), key=str):
        # An instance's value is 1000 * label id + instance index.
        label_id = value // 1000 if isinstance(value, int) and value >= 1000 else value
        if isinstance(label_id, str) or label_id < 34:
            class_by_value[value] = class_by_value.get(label_id, IGNORE_LABEL)
    return LabelMap("Cityscapes", class_by_value | {"#000000": IGNORE_LABEL})


def _map_values_to_classes(
    metainfo: dict[str, Sequence], values: Iterable[int]
) -> dict[MaskValue, str]:
    """Map each of `values`, and each palette color, to its class in `metainfo`."""
    mask_values: list[MaskValue] = [*values, *map(format_hex_color, metainfo["palette"])]
    return dict(zip(mask_values, [*metainfo["classes"]] * 2, strict=True))

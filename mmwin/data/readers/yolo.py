"""Read YOLO text labels, as written by Ultralytics, Darknet, Roboflow and Label Studio."""

from collections import defaultdict
from functools import cached_property
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from mmwin.data.inspection.directory import NO_SPLIT, SPLIT_WORDS, tokenize_name
from mmwin.data.inspection.path_resolver import ImagePathResolver
from mmwin.data.readers.annotations import Annotation, create_polygon, parse_float
from mmwin.data.readers.base import ImageAnnotations, SidecarPairs, SidecarReader
from mmwin.data.readers.yolo_config import YoloConfig
from mmwin.errors import MmwinError, format_items
from mmwin.images import is_image

NON_LABEL_WORDS = {*SPLIT_WORDS, "trainval", "readme", "license", "classes", "class", "labels"}
#: The number of rows from which keypoints are told from polygons.
MAX_SAMPLED_ROWS = 200
#: A class index and the values after it.
Row = tuple[float, ...]


class YoloReader(SidecarReader):
    name, suffix = "YOLO", ".txt"

    def is_present(self) -> bool:
        return bool(self.matching_files)

    @cached_property
    def config(self) -> YoloConfig:
        return YoloConfig(self.directory)

    @cached_property
    def class_names_by_directory(self) -> dict[Path, dict[int, str]]:
        """The class names of each directory of labels, starting with those of the train split."""
        files = {file.parent: file for file in self.matching_files}.values()
        return {
            file.parent: self.config.get_class_names(file.parent)
            for file in sorted(files, key=lambda file: self.directory.get_split(file) != "train")
        }

    def find_label_files(self) -> list[Path]:
        """Exclude the split lists and documentation files that are often next to the labels."""
        matching_files = set(self.matching_files)
        return [
            file
            for file in super().find_label_files()
            if file in matching_files
            or any(map(str.isdigit, file.stem))
            or NON_LABEL_WORDS.isdisjoint(tokenize_name(file.stem))
        ]

    def find_splits(self) -> dict[str, SidecarPairs]:
        class_lists = {
            id(names): names for names in self.class_names_by_directory.values()
        }.values()
        self.declared_classes = [name for names in class_lists for name in names.values()]
        if not self.declared_classes:
            self.summary.notes.append(
                "No file defines the class names. List them in classes.txt, one per line."
            )
        splits_by_path, missing_entries = self.config.find_split_paths()
        self.declared_split_names = {
            split for splits in splits_by_path.values() for split in splits
        }
        self.declared_splits = self._list_declared_images(splits_by_path)
        pairs_by_split = super().find_splits()
        unassigned_images = [image for image, _ in pairs_by_split.get(NO_SPLIT, []) if image]
        for split, entry in missing_entries:
            if split in pairs_by_split and split not in self.declared_split_names:
                continue  # The names of directories or lists define this split.
            problem = f"{self.config.file}: the {split} entry {entry!r} has no images"
            if unassigned_images and split != "test":
                raise MmwinError(
                    f"{problem} in {self.directory.root}, and {unassigned_images[0]} is in no "
                    f"split. Correct `path` or `{split}`."
                )
            self.summary.notes.append(f"{problem}, and is skipped.")
        return pairs_by_split

    def get_image_splits(self, image: Path) -> list[str]:
        """Use `data.yaml` for the splits whose paths exist, and file names for the others."""
        splits = self.declared_splits.get(image) or (
            set(super().get_image_splits(image)) - self.declared_split_names
        )
        return sorted(splits) or [NO_SPLIT]

    def is_background(self, image: Path, labeled_directories: set[Path]) -> bool:
        return image.parent in labeled_directories or image in self.declared_splits

    def parse_file(self, file: Path, image: Path) -> ImageAnnotations:
        rows, objects, seen_rows = self._read_rows(file), [], set()
        class_names = self.class_names_by_directory[file.parent]
        # A truncated row is odd too, so a score must follow every polygon of the file.
        has_scores = all(len(row) % 2 == 0 for row in rows.values() if len(row) > 6)
        for line_number, row in rows.items():
            if len(row) == 6 or self.has_keypoints:
                row = row[:5]
            elif len(row) > 6 and has_scores:
                row = row[:-1]
            annotation = _parse_row(row, class_names, file, line_number)
            if row in seen_rows and "invalid_reason" not in annotation:
                annotation = dict(skip_reason="it duplicates an earlier line")
            seen_rows.add(row)
            objects.append(annotation | dict(id=f"line {line_number}"))
        return ImageAnnotations(image, file, objects, relative=True)

    @cached_property
    def has_keypoints(self) -> bool:
        """Whether each row is a box followed by keypoints. Raise if it may also be a polygon."""
        if "kpt_shape" in self.config.settings or "task" in self.config.settings:
            return "kpt_shape" in self.config.settings or self.config.settings["task"] == "pose"
        all_rows = (row for file in self.matching_files for row in self._read_rows(file).values())
        rows = list(islice(all_rows, MAX_SAMPLED_ROWS))
        if len({len(row) for row in rows}) != 1 or len(rows[0]) < 7:
            return False
        values = np.array(rows)[:, 1:]
        extra_count = values.shape[1] - 4
        if extra_count % 3 == 0:
            visibility = values[:, 6::3]
            if np.isin(visibility, (0, 1, 2)).all() and (
                (visibility == 2).any() or _fits_keypoints(values, 3)
            ):
                return True
        for dimensions in (3, 2) if extra_count % 3 == 0 else (2,):
            if _fits_keypoints(values, dimensions) and not _are_convex_polygons(values):
                raise MmwinError(
                    f"{self.matching_files[0]}: each row of {len(rows[0])} values may be a polygon "
                    f"or a box with keypoints. In {self.config.file}, write `task: segment` for "
                    f"polygons, or `kpt_shape: [{extra_count // dimensions}, {dimensions}]`."
                )
        return False

    def _read_rows(self, file: Path) -> dict[int, Row]:
        """Return the non-empty rows by line number."""
        return {
            line_number: tuple(map(parse_float, cells))
            for line_number, line in enumerate(self.directory.read_text(file).splitlines(), 1)
            if (cells := line.partition("#")[0].split())
        }

    def _list_declared_images(self, splits_by_path: dict[Path, set[str]]) -> dict[Path, set[str]]:
        """Return the splits of each image that `data.yaml` names by directory, list or path."""
        splits_by_image = defaultdict(set)
        splits_by_directory: dict[Path, set[str]] = {}
        for image in self.directory.images if splits_by_path else ():
            if (parent := image.parent) not in splits_by_directory:
                splits_by_directory[parent] = {
                    split for path in image.parents for split in splits_by_path.get(path, ())
                }
            splits_by_image[image] = splits_by_directory[parent].union(
                splits_by_path.get(image, ())
            )
        list_files = [path for path in splits_by_path if path.is_file() and not is_image(path)]
        if list_files:
            resolver = ImagePathResolver(self.directory)
        for file in list_files:
            names = [*filter(None, map(str.strip, self.directory.read_text(file).splitlines()))]
            for split in splits_by_path[file]:
                for match in resolver.resolve_paths(names, file, split):
                    if isinstance(match, Path):
                        splits_by_image[match].add(split)
                    else:
                        self.summary.drop(split, match, "the image file is missing")
        return {image: splits for image, splits in splits_by_image.items() if splits}


def _parse_row(row: Row, class_names: dict[int, str], file: Path, line_number: int) -> Annotation:
    class_index, *coordinates = row
    if not (class_index >= 0 and class_index.is_integer() and len(coordinates) >= 4):
        return dict(invalid_reason="it is not a class index followed by coordinates")
    if class_names and class_index not in class_names:
        raise MmwinError(
            f"{file}, line {line_number}: there is no class {class_index:.0f}. Indices start at 0, "
            f"and the classes are {format_items(class_names.values(), 8)}. Fix the line, "
            "or add the class."
        )
    annotation = dict(name=class_names.get(int(class_index), f"class_{class_index:.0f}"))
    if not all(-0.5 < value < 1.5 for value in coordinates):
        return dict(invalid_reason="its coordinates are not fractions of the image, from 0 to 1")
    if len(coordinates) > 4:
        return annotation | create_polygon(coordinates)
    x, y, width, height = coordinates
    return annotation | dict(bbox=[x - width / 2, y - height / 2, width, height])


def _fits_keypoints(values: np.ndarray, dimensions: int) -> bool:
    """Return whether nearly every row is a box in the image, followed by points in that box."""
    point_count = (values.shape[1] - 4) // dimensions
    points = values[:, 4 : 4 + point_count * dimensions].reshape(len(values), -1, dimensions)
    points, centers, sizes = points[..., :2], values[:, None, :2], values[:, None, 2:4]
    is_in_image = (np.abs(centers - 0.5) + sizes / 2 <= 0.52).all((1, 2))
    is_in_box = (np.abs(points - centers) <= 0.6 * sizes).all(2) | (points <= 0).all(2)
    return bool((is_in_image & (is_in_box.mean(1) > 0.7)).mean() >= 0.9)


def _are_convex_polygons(values: np.ndarray) -> bool:
    """Return whether every row is a convex polygon of four or more points, like an oriented box."""
    point_count = values.shape[1] // 2
    polygons = values[:, : 2 * point_count].reshape(len(values), -1, 2).astype(np.float32)
    return point_count > 3 and all(map(cv2.isContourConvex, polygons))

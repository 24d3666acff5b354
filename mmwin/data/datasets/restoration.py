"""Restoration datasets that read directories of images.

A sample is a dict with a `name`, a `target` and, unless the pipeline makes one, an `input`.
`LoadImagePair` documents their accepted types.
"""

from pathlib import Path
from typing import Any

from mmengine.dataset import BaseDataset

from mmwin.errors import MmwinError, format_items
from mmwin.images import UNREADABLE_REASON, ImageError, list_images, open_header
from mmwin.registry import DATASETS
from mmwin.utils.fileio import index_files, pair_files


def list_required_images(directory: Path) -> list[Path]:
    if not (images := list_images(directory)):
        raise MmwinError(f"No images in {directory}. Add them, or pass their directory as --data.")
    return images


def _get_sample_name(path: Path, directory: Path) -> str:
    return path.relative_to(directory).with_suffix("").as_posix()


def pair_directories(input_directory: Path, target_directory: Path) -> list[dict[str, Any]]:
    """Return one sample per file name. Each name must occur in both directories."""
    input_files, target_files = (
        list_required_images(input_directory),
        list_required_images(target_directory),
    )
    names = {path: _get_sample_name(path, input_directory) for path in input_files}
    names |= {path: _get_sample_name(path, target_directory) for path in target_files}
    pairs = pair_files(input_files, target_files, names.__getitem__)
    if unpaired := [*pairs.unmatched_inputs, *pairs.unmatched_targets]:
        raise MmwinError(
            f"Pairs are matched by file name between {input_directory} and {target_directory}, "
            "but these files are unpaired. "
            f"Add their counterparts, or remove them: {format_items(unpaired, 5)}"
        )
    return [
        dict(name=names[input_file], input=input_file, target=target_file)
        for input_file, target_file in pairs.matched
    ]


def load_validated_pairs(input_directory: Path, target_directory: Path) -> list[dict[str, Any]]:
    """Return the samples of `pair_directories`, after checking the sizes in their headers."""
    samples = pair_directories(input_directory, target_directory)
    mismatches = []
    for sample in samples:
        input_size, target_size = (
            _read_stored_size(sample["input"]),
            _read_stored_size(sample["target"]),
        )
        if sorted(input_size) != sorted(target_size):
            # EXIF may swap width and height, so their order is checked only on loading.
            mismatches.append(
                f"{sample['input']} is {input_size}, {sample['target']} is {target_size}"
            )
    if mismatches:
        raise MmwinError(
            "An input and its target must have the same width and height. "
            f"Resize or remove these: {format_items(mismatches, 5)}"
        )
    return samples


def _read_stored_size(path: Path) -> tuple[int, int]:
    try:
        with open(path, "rb") as file, open_header(file) as image:
            return image.size
    except OSError as error:
        raise ImageError(path, UNREADABLE_REASON) from error


@DATASETS.register_module()
class PairedImageDataset(BaseDataset):
    """Degraded and clean images paired by name: `data_prefix=dict(input=..., target=...)`."""

    def load_data_list(self) -> list[dict[str, Any]]:
        return load_validated_pairs(
            Path(self.data_prefix["input"]), Path(self.data_prefix["target"])
        )


@DATASETS.register_module()
class CleanImageDataset(BaseDataset):
    """Clean images, which the pipeline degrades: `data_prefix=dict(target=...)`."""

    def load_data_list(self) -> list[dict[str, Any]]:
        directory = Path(self.data_prefix["target"])
        images = index_files(
            list_required_images(directory), lambda path: _get_sample_name(path, directory)
        )
        return [dict(name=name, target=path) for name, path in images.items()]

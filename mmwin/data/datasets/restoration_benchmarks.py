"""The published benchmarks, read in the layouts in which they are distributed."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, ClassVar

import cv2
import numpy as np
from mmengine.dataset import BaseDataset

from mmwin.data.datasets.restoration import pair_directories
from mmwin.errors import MmwinError, format_items, import_optional
from mmwin.images import UINT16_MAX, convert_channels, list_images, read_image, to_unit_range
from mmwin.registry import DATASETS

scipy = import_optional("scipy", "scipy")

DataInfo = dict[str, Any]


class BenchmarkDataset(BaseDataset):
    """A dataset under `data_root` that reports its `expected_layout` if files are missing.

    Uformer's authors repack some datasets as `<split>/input` and `<split>/groundtruth`. If that
    layout is present, it is read instead of the original.
    """

    METAINFO: ClassVar = dict(white_level=255)  # The images have 8 bits.
    expected_layout: str

    def __init__(self, data_root: str, split: str = "test", **kwargs: Any) -> None:
        self.root, self.split = Path(data_root), split
        super().__init__(data_root=data_root, **kwargs)

    def iter_samples(self) -> Iterator[DataInfo]:
        """Yield the samples of the original layout, or nothing if it is absent."""
        raise NotImplementedError

    def load_data_list(self) -> list[DataInfo]:
        repacked_directory = self.root / self.split
        if (repacked_directory / "input").is_dir():
            return pair_directories(
                repacked_directory / "input", repacked_directory / "groundtruth"
            )
        samples = list(self.iter_samples())
        if not samples:
            raise MmwinError(
                f"No {self.split} data in {self.root.absolute()}. "
                f"Expected: {self.expected_layout}. To use your own images, pass --data."
            )
        return samples

    def create_sample(self, degraded: Path, clean: Path) -> DataInfo:
        if missing := [path for path in (degraded, clean) if not path.is_file()]:
            raise MmwinError(
                f"The pair {degraded.name}, {clean.name} is incomplete. "
                f"Unpack the dataset again: {format_items(missing, 5)}"
            )
        name = degraded.relative_to(self.root).with_suffix("").as_posix()
        return dict(name=name, input=degraded, target=clean)


@DATASETS.register_module()
class SIDDDataset(BenchmarkDataset):
    """SIDD-Medium's training pairs, each visited `crops_per_image` times an epoch.

    Decoding 16 megapixels for each small crop would stall training, so `LoadImagePair` caches
    the decoded pixels in `cache_dir` (relative to `data_root`) and reads only the crop.
    """

    expected_layout = "SIDD_Medium_Srgb/Data/<scene>/*NOISY*.PNG, each beside its *GT*.PNG"

    def __init__(
        self,
        data_root: str,
        crops_per_image: int = 300,
        cache_dir: str | None = None,
        **kwargs: Any,
    ) -> None:
        self.crops_per_image, self.cache_dir = crops_per_image, cache_dir
        super().__init__(data_root, "train", **kwargs)

    def iter_samples(self) -> Iterator[DataInfo]:
        for path in list_images(self.root / "SIDD_Medium_Srgb/Data"):
            if "NOISY" in path.name:
                sample = self.create_sample(path, path.with_name(path.name.replace("NOISY", "GT")))
                if self.cache_dir:
                    sample["cache_dir"] = self.root / self.cache_dir
                yield from [sample] * self.crops_per_image


@DATASETS.register_module()
class SIDDBlocks(BenchmarkDataset):
    """SIDD's validation blocks, on which its metrics are published."""

    expected_layout = "ValidationNoisyBlocksSrgb.mat and ValidationGtBlocksSrgb.mat"

    def __init__(self, data_root: str, **kwargs: Any) -> None:
        super().__init__(data_root, "val", **kwargs)

    def iter_samples(self) -> Iterator[DataInfo]:
        paths = [self.root / f"Validation{variant}BlocksSrgb.mat" for variant in ("Noisy", "Gt")]
        if all(path.is_file() for path in paths):
            noisy, clean = map(self.load_blocks, paths)
            for index in np.ndindex(noisy.shape[:2]):  # (image, block)
                name = f"{index[0] + 1:04d}_{index[1] + 1:02d}"
                yield dict(name=name, input=noisy[index], target=clean[index])

    def load_blocks(self, path: Path) -> np.ndarray:
        try:
            return scipy.io.loadmat(path)[path.stem].astype(np.uint8, copy=False)
        except Exception as error:  # A corrupt file can raise any exception.
            raise MmwinError(f"{path} is corrupt or truncated. Download it again.") from error


@DATASETS.register_module()
class GoProDataset(BenchmarkDataset):
    """GOPRO_Large, with the frames in `blur` (not `blur_gamma`) as inputs."""

    expected_layout = (
        "{train,test}/<sequence>/{blur,sharp}/*.png, or {train,test}/{input,groundtruth}/*.png"
    )

    def iter_samples(self) -> Iterator[DataInfo]:
        for directory in sorted((self.root / self.split).glob("*/blur")):
            for path in list_images(directory):
                yield self.create_sample(path, directory.with_name("sharp") / path.name)


@DATASETS.register_module()
class HIDEDataset(BenchmarkDataset):
    """HIDE, whose splits share one directory of targets."""

    expected_layout = "test/<kind of shot>/*.png with GT/*.png, or test/{input,groundtruth}/*.png"

    def iter_samples(self) -> Iterator[DataInfo]:
        for path in list_images(self.root / self.split):
            yield self.create_sample(path, self.root / "GT" / path.name)


@DATASETS.register_module()
class RealBlurDataset(BenchmarkDataset):
    """RealBlur's `subset` "J" (from the camera's JPEGs) or "R" (from its raw files)."""

    expected_layout = (
        "RealBlur_{J,R}_test_list.txt beside the directories that it lists, "
        "or RealBlur_{J,R}/test/{input,target}/*.png"
    )

    def __init__(self, data_root: str, subset: str, **kwargs: Any) -> None:
        self.subset = subset
        super().__init__(data_root, **kwargs)

    def iter_samples(self) -> Iterator[DataInfo]:
        repacked_directory = self.root / f"RealBlur_{self.subset}" / self.split
        list_file = self.root / f"RealBlur_{self.subset}_{self.split}_list.txt"
        if repacked_directory.is_dir():
            yield from pair_directories(repacked_directory / "input", repacked_directory / "target")
        elif list_file.is_file():
            for line in list_file.read_text("utf-8-sig", "replace").splitlines():
                match line.split():
                    case [clean, blurred]:
                        yield self.create_sample(self.root / blurred, self.root / clean)
                    case [_, *_]:
                        raise MmwinError(
                            f"{list_file} has the line {line!r}, which is not a clean and a "
                            "blurred file in UTF-8. Download the list again."
                        )


@DATASETS.register_module()
class DPDDDataset(BenchmarkDataset):
    """The dual-pixel defocus dataset. `views` are stacked as channels: "lr", or "c" (combined).

    With `patch_size`, a sample is a patch of a grid with 60% overlap, and the least sharp 30% of
    each image's patches are dropped.
    """

    METAINFO: ClassVar = dict(white_level=UINT16_MAX)
    expected_layout = "{train,val,test}_{c,l,r}/source/*.png and {train,val,test}_c/target/*.png"

    def __init__(
        self, data_root: str, views: str = "lr", patch_size: int | None = None, **kwargs: Any
    ) -> None:
        self.views, self.patch_size = views, patch_size
        super().__init__(data_root, **kwargs)

    def iter_samples(self) -> Iterator[DataInfo]:
        # Source and target are separate exposures with separate numbers, so pair them by order.
        directories = [self.root / f"{self.split}_{view}/source" for view in self.views]
        directories.append(self.root / f"{self.split}_c/target")
        files = [list_images(directory) for directory in directories]
        if len({len(paths) for paths in files}) > 1:
            counts = [
                f"{directory}: {len(paths)}"
                for directory, paths in zip(directories, files, strict=True)
            ]
            raise MmwinError(f"The image counts differ. Unpack DPDD again: {format_items(counts)}")
        for *views, target in zip(*files, strict=True):
            sample = dict(name=target.stem, input=views, target=target)
            if self.patch_size is None:
                yield sample
            else:
                for region in find_sharp_regions(read_image(target), self.patch_size):
                    yield dict(sample, region=region)


def find_sharp_regions(image: np.ndarray, patch_size: int) -> list[tuple[slice, slice]]:
    """Return the 70% of overlapping square patches with the highest Sobel energy.

    `image` is (H, W, C). Each patch has a side of `patch_size`, and is a (rows, columns) slice
    pair.
    """
    gray = convert_channels(to_unit_range(image), 1)
    energy = np.hypot(cv2.Sobel(gray, cv2.CV_32F, 1, 0), cv2.Sobel(gray, cv2.CV_32F, 0, 1))
    rows, columns = (
        [
            slice(start, start + patch_size)
            for start in range(0, max(side - patch_size, 0) + 1, patch_size * 2 // 5)
        ]
        for side in energy.shape
    )
    regions = sorted(product(rows, columns), key=lambda region: energy[region].sum())
    return regions[len(regions) * 3 // 10 :]


@DATASETS.register_module()
class SPADataset(BenchmarkDataset):
    """SPA-Data. In training, all frames of a video share its rain-free patches."""

    expected_layout = (
        "real_world/<video>/<frame>/*.png with real_world_gt/<video>/*.png, "
        "and real_test_1000/{rain,gt}/*.png"
    )

    def iter_samples(self) -> Iterator[DataInfo]:
        if self.split == "train":
            for path in list_images(self.root / "real_world"):
                video, position = path.parents[1].name, path.name.partition("_")[2]
                yield self.create_sample(
                    path, self.root / f"real_world_gt/{video}/{video}_{position}"
                )
        else:
            for path in list_images(self.root / "real_test_1000/rain"):
                yield self.create_sample(path, self.root / f"real_test_1000/gt/{path.stem}gt.png")

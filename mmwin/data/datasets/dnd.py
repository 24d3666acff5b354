"""The Darmstadt Noise Dataset (DND). Its targets are private, so only inputs are loaded."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mmwin.data.datasets.restoration_benchmarks import BenchmarkDataset, DataInfo
from mmwin.errors import MmwinError
from mmwin.evaluation.metrics.dnd_submission import h5py
from mmwin.registry import DATASETS


@DATASETS.register_module()
class DNDDataset(BenchmarkDataset):
    """The evaluation crops of DND's sRGB images, named `<image>_<crop>`."""

    expected_layout = "info.mat and images_srgb/0001.mat to 0050.mat"

    def iter_samples(self) -> Iterator[DataInfo]:
        if not (self.root / "info.mat").is_file():
            return
        with h5py.File(self.root / "info.mat") as info:
            for image_number, reference in enumerate(info["info/boundingboxes"][0], 1):
                path = self.root / f"images_srgb/{image_number:04d}.mat"
                if not path.is_file():
                    raise MmwinError(f"{path} is missing. Unpack DND again.")
                boxes = info[reference][()].T.astype(int)  # Inclusive, counted from 1.
                for crop_number, (top, left, bottom, right) in enumerate(boxes, 1):
                    box = np.s_[:, left - 1 : right, top - 1 : bottom]
                    yield dict(name=f"{image_number:04d}_{crop_number:02d}", path=path, box=box)

    def prepare_data(self, idx: int) -> Any:
        sample = self.get_data_info(idx)
        with h5py.File(sample["path"]) as file:
            sample["input"] = file["InoisySRGB"][sample["box"]].T
        return self.pipeline(sample)

"""The datasets that `fit_config` configures, which read its manifests."""

from typing import Any

from mmengine.dataset import BaseDataset, RepeatDataset

from mmwin.data.transforms.bit_depth_check import insert_bit_depth_check
from mmwin.data.transforms.decode_cache import insert_decode_cache
from mmwin.data.transforms.pipelines import iter_pipelines
from mmwin.registry import DATASETS


@DATASETS.register_module()
class ListedDataset(BaseDataset):
    """Reads the manifest `ann_file`, which has MMEngine's format and absolute paths."""

    def parse_data_info(self, raw_data_info: dict[str, Any]) -> dict[str, Any]:
        return raw_data_info

    def get_cat_ids(self, idx: int) -> list[int]:
        """Return the classes in a sample, for `ClassBalancedDataset`."""
        sample = self.get_data_info(idx)
        return [sample["gt_label"]] if "gt_label" in sample else sample.get("cat_ids", [])


@DATASETS.register_module()
class CropsDataset(RepeatDataset):
    """Repeats each image `times` per epoch for random cropping. `--epochs` keeps the repeats."""

    def __init__(self, dataset: Any, times: int, lazy_init: bool = False) -> None:
        super().__init__(dataset, times, lazy_init)
        insert_bit_depth_check(self.dataset)
        for transforms in iter_pipelines(self.dataset):
            insert_decode_cache(transforms)

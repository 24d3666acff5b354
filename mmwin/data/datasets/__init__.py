"""The registered datasets."""

from mmwin.data.datasets.dnd import DNDDataset
from mmwin.data.datasets.manifest import CropsDataset, ListedDataset
from mmwin.data.datasets.restoration import CleanImageDataset, PairedImageDataset
from mmwin.data.datasets.restoration_benchmarks import (
    DPDDDataset,
    GoProDataset,
    HIDEDataset,
    RealBlurDataset,
    SIDDBlocks,
    SIDDDataset,
    SPADataset,
)

__all__ = [
    "CleanImageDataset",
    "CropsDataset",
    "DNDDataset",
    "DPDDDataset",
    "GoProDataset",
    "HIDEDataset",
    "ListedDataset",
    "PairedImageDataset",
    "RealBlurDataset",
    "SIDDBlocks",
    "SIDDDataset",
    "SPADataset",
]

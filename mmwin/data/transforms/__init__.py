"""The registered transforms."""

from mmwin.data.transforms.loading import LoadImage, LoadMask
from mmwin.data.transforms.pipelines import build_annotation_loader
from mmwin.data.transforms.restoration import PackImagePair, PairedFlipTurn

__all__ = ["LoadImage", "LoadMask", "PackImagePair", "PairedFlipTurn", "build_annotation_loader"]

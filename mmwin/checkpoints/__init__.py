"""Load checkpoints: read a file, detect its state dict format, then remap and resize its weights.

Importing this package patches MMEngine's checkpoint loading, so that `load_from`, testing and the
tools of the OpenMMLab libraries accept the same files as `init_cfg`.
"""

from mmwin.checkpoints import mmengine_patch
from mmwin.checkpoints.convert import convert_checkpoint
from mmwin.checkpoints.io import read_checkpoint
from mmwin.checkpoints.loader import load_weights
from mmwin.checkpoints.metadata import (
    CheckpointMetadata,
    parse_checkpoint_metadata,
    read_checkpoint_metadata,
)

__all__ = [
    "CheckpointMetadata",
    "convert_checkpoint",
    "load_weights",
    "parse_checkpoint_metadata",
    "read_checkpoint",
    "read_checkpoint_metadata",
]

mmengine_patch.install_loaders()

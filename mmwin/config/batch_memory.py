"""Select the batch size per process of a model with SyncBN, from an upper bound on its memory.

Gradient accumulation reproduces a recipe's gradient, but not its batch statistics. So such a model
takes the largest batch that fits, and accumulates only the remainder. The bound is for float32
without activation checkpointing.
"""

from typing import Any, NamedTuple

import torch
from mmengine import Config
from mmengine.device import get_device

from mmwin.config.utils import find_by_type, get_by_path, get_type_name, iter_dicts
from mmwin.registry import MODELS
from mmwin.utils.distributed import get_process_count

#: The remainder is for fragmentation, validation and cuDNN's workspace.
USABLE_MEMORY_FRACTION = 0.8
CUDA_CONTEXT_BYTES = 2**30
BYTES_PER_PARAMETER = 24  # the weight, gradient, two moments, DDP's bucket and an EMA
HEAD_PARAMETER_COUNT = 60_000_000
# The following are numbers of float32 values.
BLOCK_VALUES_PER_CHANNEL = 20  # for each token
DECODER_VALUES_PER_PIXEL = 700
LOGIT_COPY_COUNT = 4  # at the image's resolution, for each of a segmentor's heads
PYRAMID_VALUES_PER_PIXEL = 200  # FPN and RPN
ROI_VALUES_PER_STAGE = 250_000_000  # 512 boxes and 128 masks

SUPPORTED_DECODE_HEADS = ("UPerHead", "FPNHead", "FCNHead")
SUPPORTED_DETECTORS = ("FasterRCNN", "MaskRCNN", "CascadeRCNN", "HybridTaskCascade")


class MemoryEstimate(NamedTuple):
    """An upper bound on the memory of a training step."""

    fixed_bytes: int
    bytes_per_image: int


def select_process_batch_size(cfg: Config, recipe_size: int, target_size: int) -> int:
    """Return the batch size per process.

    Args:
        cfg: The config.
        recipe_size: The recipe's batch size per process.
        target_size: The batch size per process at which no accumulation is needed.

    Returns:
        The smaller of the two sizes. For a model with SyncBN on a GPU, the largest divisor of
        `target_size` that fits in memory, if that is larger.
    """
    has_sync_batch_norm = bool(find_by_type(cfg.model, "SyncBN"))
    if recipe_size >= target_size or get_device() != "cuda" or not has_sync_batch_norm:
        return min(recipe_size, target_size)
    if not (estimate := estimate_training_memory(cfg)):
        return recipe_size
    usable_bytes = USABLE_MEMORY_FRACTION * _get_available_bytes(cfg) - estimate.fixed_bytes
    max_size = min(target_size, int(usable_bytes // estimate.bytes_per_image))
    divisors = [size for size in range(recipe_size, max_size + 1) if target_size % size == 0]
    return max(divisors, default=recipe_size)


def estimate_training_memory(cfg: Config) -> MemoryEstimate | None:
    """Return the memory bound of `cfg.model`, or None if its components are not covered."""
    model = cfg.model
    heads = [
        node
        for node in iter_dicts([model.get("decode_head"), model.get("auxiliary_head")])
        if "num_classes" in node
    ]
    crop_size = get_by_path(cfg, "model.data_preprocessor.size")
    if heads and crop_size and all(get_type_name(head) in SUPPORTED_DECODE_HEADS for head in heads):
        crops = find_by_type(cfg.train_dataloader, "RandomCrop")
        if not crops:
            return None
        pixel_count = _find_max_side([crop_size, *(crop["crop_size"] for crop in crops)]) ** 2
        logit_count = LOGIT_COPY_COUNT * sum(head["num_classes"] for head in heads)
        value_count = pixel_count * (DECODER_VALUES_PER_PIXEL + logit_count)
    elif get_type_name(model) in SUPPORTED_DETECTORS:
        # Padding a batch of landscape and portrait images makes it square.
        scales = [
            [node.get("scale"), node.get("scales")] for node in iter_dicts(cfg.train_dataloader)
        ]
        pixel_count = _find_max_side(scales) ** 2
        roi_count = model.roi_head.get("num_stages", 1) * ROI_VALUES_PER_STAGE
        value_count = pixel_count * PYRAMID_VALUES_PER_PIXEL + roi_count
    else:
        return None
    if not pixel_count or not str(model.backbone.get("type")).startswith("mmwin."):
        return None
    with torch.random.fork_rng(devices=[]):
        backbone = MODELS.build(model.backbone)
    if not hasattr(backbone, "num_features"):  # It is not hierarchical.
        return None
    stages = zip(backbone.depths, backbone.num_features, backbone.strides, strict=True)
    channels_per_pixel = sum(depth * width / stride**2 for depth, width, stride in stages)
    value_count += pixel_count * channels_per_pixel * BLOCK_VALUES_PER_CHANNEL
    parameter_count = HEAD_PARAMETER_COUNT + sum(p.numel() for p in backbone.parameters())
    return MemoryEstimate(
        CUDA_CONTEXT_BYTES + BYTES_PER_PARAMETER * parameter_count, round(4 * value_count)
    )


def _find_max_side(sizes: Any) -> int:
    """Return the largest integer in the nested sequence `sizes`, or 0."""
    if isinstance(sizes, list | tuple):
        return max(map(_find_max_side, sizes), default=0)
    return sizes if isinstance(sizes, int) else 0


def _get_available_bytes(cfg: Config) -> int:
    if get_process_count(cfg.get("launcher")) == 1:
        return torch.cuda.mem_get_info()[0]
    # All ranks must select the same size, and free memory differs between them.
    devices = range(torch.cuda.device_count())
    return min(torch.cuda.get_device_properties(index).total_memory for index in devices)

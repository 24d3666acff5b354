"""Count parameters and FLOPs, on the meta device unless the model reads tensor values."""

from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from mmengine import Config, DefaultScope
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from mmwin.config.validation import check_channels, translate_build_errors
from mmwin.errors import MmwinError, get_first_line
from mmwin.tasks import get_task
from mmwin.utils.model import get_cascade_stages, get_input_channels
from mmwin.utils.process import suppress_warnings
from mmwin.zoo.published import find_zoo_entry
from mmwin.zoo.synthetic_data import create_data_sample

# The RoI counts of the box heads and the mask heads in mmdet's FLOP counter, which the papers used.
PROPOSAL_COUNT, DETECTION_COUNT = 1000, 100


class ModelCost(NamedTuple):
    parameter_count: int
    flops: int
    """Multiply-accumulates for one image."""


def get_default_input_size(cfg: Config) -> tuple[int, int]:
    """Return the (height, width) of the published FLOPs, or else the usual one of the task."""
    entry = find_zoo_entry(cfg.filename)
    return (entry and entry.input_size) or get_task(cfg).flops_input_size


@suppress_warnings()  # The OpenMMLab libraries warn about training settings.
def count_model_cost(cfg: Config, size: tuple[int, int]) -> ModelCost:
    """Count the parameters of the config's model, and its FLOPs at `size` (height, width)."""
    try:
        with suppress(Exception):  # It recurs on the CPU, unless the meta device caused it.
            model = build_meta_model(cfg)
            return ModelCost(count_parameters(model), count_flops(model, size))
        model, data_sample = build_model(cfg, "cpu"), create_data_sample(cfg, size)
        return ModelCost(count_parameters(model), count_flops(model, size, data_sample))
    except MmwinError:
        raise
    except Exception as error:  # A custom model can raise anything.
        raise MmwinError(
            f"Cannot count the FLOPs of {cfg.filename} at {size[0]}×{size[1]}: "
            f"{type(error).__name__}: {get_first_line(error)}\n"
            "Check that the model runs on an image of that size."
        ) from error


def build_model(cfg: Config, device: str) -> nn.Module:
    """Return the config's model in eval mode, without calling `init_weights`."""
    with (
        DefaultScope.overwrite_default_scope(cfg.default_scope),
        torch.device(device),
        translate_build_errors(cfg),
    ):
        model = revert_sync_batchnorm(MODELS.build(deepcopy(cfg.model))).eval()
    check_channels(cfg, model)
    return model


def build_meta_model(cfg: Config) -> nn.Module:
    """Return the config's model in eval mode, without storage for its weights."""
    return build_model(cfg, "meta")


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def count_flops(model: Any, size: tuple[int, int], data_sample: Any = None) -> int:
    """Return the multiply-accumulates of the convolutions and matrix multiplications.

    Args:
        model: The model, in eval mode. Its parameters are frozen.
        size: The (height, width) of the one input image.
        data_sample: That image's metadata, for a model that needs it, such as DINO or Mask2Former.
    """
    model.requires_grad_(False)  # The counter's hooks reject a parameter as a module's input.
    device = next(model.parameters()).device
    image = torch.zeros(1, get_input_channels(model), *size, device=device)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        if getattr(model, "with_roi_head", False):
            _run_two_stage_detector(model, image)
        elif data_sample is None:
            model(image, mode="tensor")
        elif hasattr(model, "encode_decode"):  # A segmentor's `predict` may slide a window.
            model.encode_decode(image, [data_sample.metainfo])
        else:
            model(image, [data_sample], mode="predict")
    return counter.get_total_flops() // 2


def _run_two_stage_detector(detector: Any, image: Tensor) -> None:
    """Call each head directly, because selecting RoIs requires tensor values."""
    feature_maps, roi_head = detector.extract_feat(image), detector.roi_head

    def create_roi_features(count: int, extractor: Any) -> Tensor:
        extractor = get_cascade_stages(extractor)[0]
        return image.new_zeros(count, extractor.out_channels, *extractor.roi_layers[0].output_size)

    if queries := getattr(detector.rpn_head, "init_proposal_features", None):  # Sparse R-CNN
        features = queries.weight.detach()
        for head in roi_head.bbox_head:
            head(create_roi_features(len(features), roi_head.bbox_roi_extractor), features[None])
        return
    detector.rpn_head(feature_maps)
    for head in get_cascade_stages(roi_head.bbox_head):
        head(create_roi_features(PROPOSAL_COUNT, roi_head.bbox_roi_extractor))
    if roi_head.with_mask:
        for head in get_cascade_stages(roi_head.mask_head):
            head(create_roi_features(DETECTION_COUNT, roi_head.mask_roi_extractor))
    if getattr(roi_head, "with_semantic", False):  # HTC
        roi_head.semantic_head(feature_maps)

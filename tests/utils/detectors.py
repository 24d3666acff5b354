"""Small detectors whose scores and boxes vary, and images to run them on."""

import numpy as np
import torch
from mmengine.registry import MODELS
from PIL import Image
from torch import nn

from mmwin.config import load_config
from mmwin.config.utils import get_dataset_config, iter_dicts, set_class_count
from tests.utils import state_dicts
from tests.utils.tiny_models import set_head_channels


@MODELS.register_module(force=True)
class FourConvolutions(nn.Module):
    """A backbone that is fast to export."""

    def __init__(self, out_indices=(0, 1, 2, 3)):
        super().__init__()
        self.out_indices = out_indices
        self.stages = nn.ModuleList(nn.Conv2d(3, 8, 4 << i, 4 << i) for i in out_indices)

    def forward(self, images):
        return [stage(images).sin() for stage in self.stages]


def create_detector(name, directory, keep_backbone=False, **overrides):
    """Return a checkpoint whose scores and boxes vary, and its reduced shipped config."""
    cfg = load_config(name)
    backbone, neck = cfg.model.backbone, cfg.model.neck
    if keep_backbone:
        backbone.update(embed_dims=8, depths=(1, 1, 1, 2), num_heads=(2, 2, 2, 2))
        neck.in_channels = [8, 16, 32, 64][-len(neck.in_channels) :]
    else:
        levels = tuple(range(4))[-len(neck.in_channels) :]
        cfg.model.backbone = dict(type="FourConvolutions", out_indices=levels)
        neck.in_channels = [8] * len(levels)
    set_head_channels(cfg, 64)
    for node in iter_dicts(cfg.model):
        node.update({key: 20 for key in ("nms_pre", "max_per_img") if key in node})
    set_class_count(cfg, 3)
    cfg.merge_from_dict(overrides)
    get_dataset_config(cfg.test_dataloader)["pipeline"][1]["scale"] = (200, 120)
    torch.manual_seed(0)
    model = state_dicts.build_model("mmdet", **cfg.model)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    meta = dict(dataset_meta=dict(classes=list("abc")), score_thr=0.2)
    return state_dicts.save_checkpoint(
        dict(state_dict=model.state_dict(), meta=meta), directory
    ), cfg


def create_image(height, width):
    coarse = np.random.default_rng(0).integers(0, 256, (7, 9, 3), np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((width, height)))

import numpy as np
import pytest
import torch
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, init_default_scope
from PIL import Image

from mmwin.config import load_config
from mmwin.config.utils import get_dataset_config, set_class_count
from mmwin.demo import CONFIG_PATH as DEMO_CONFIG

CLASSES = ("cat", 'the "big", red', "собака")
SMALL_SWIN = dict(embed_dims=8, depths=(1, 1, 1, 1), num_heads=(1, 1, 1, 1))
MODEL_CONFIGS = {
    "detector": ("mmdet", DEMO_CONFIG, {}),
    "segmentor": (
        "mmseg",
        "upernet_swin_t_ade20k",
        dict(
            backbone=SMALL_SWIN,
            decode_head=dict(in_channels=[8, 16, 32, 64], channels=8),
            auxiliary_head=dict(in_channels=32, channels=8),
        ),
    ),
    "classifier": (
        "mmpretrain",
        "cls_swin_t_in1k",
        dict(backbone=SMALL_SWIN, head=dict(in_channels=64)),
    ),
    "denoiser": (
        "mmwin",
        "denoise_uformer_t_gaussian",
        dict(backbone=dict(embed_dims=4, depths=(1,) * 9)),
    ),
}


@pytest.fixture(scope="session")
def create_checkpoint(tmp_path_factory):
    """Return a function that saves a small random model, and returns (path, config, model)."""
    cache = {}

    def create(model_type, **backbone):
        key = model_type, str(backbone)
        if key not in cache:
            library, name, overrides = MODEL_CONFIGS[model_type]
            pytest.importorskip(library)
            cfg = load_config(name)
            cfg.merge_from_dict(dict(model=overrides))
            cfg.model.backbone.update(backbone)
            set_class_count(cfg, len(CLASSES))
            if model_type == "segmentor":
                get_dataset_config(cfg.test_dataloader)["pipeline"][1]["scale"] = (128, 64)
            torch.manual_seed(0)
            init_default_scope(cfg.default_scope)
            model_cfg = {"data_preprocessor": cfg.get("data_preprocessor"), **cfg.model}
            model = revert_sync_batchnorm(MODELS.build(model_cfg)).eval()
            if model_type == "segmentor":  # Otherwise all pixels get the same label.
                torch.nn.init.zeros_(model.decode_head.conv_seg.bias)
            meta = dict(cfg=cfg.pretty_text, dataset_meta=dict(classes=CLASSES))
            path = tmp_path_factory.mktemp(model_type) / "model.pth"
            torch.save(dict(state_dict=model.state_dict(), meta=meta), path)
            cache[key] = path, cfg, model
        return cache[key]

    return create


@pytest.fixture
def image_path(tmp_path, monkeypatch):
    """Write the 110×75 image photos/a.png in a temporary working directory."""
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "photos/a.png"
    path.parent.mkdir()
    coarse = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    Image.fromarray(coarse).resize((110, 75)).save(path)
    return path

"""A best checkpoint is selected on a validation split, never on test images."""

import numpy as np
import pytest
from PIL import Image

from mmwin.config import get_shipped_configs, load_config
from mmwin.data import fit_config


@pytest.mark.parametrize("name", [name for name in get_shipped_configs() if "uformer" in name])
def test_recipe_saves_a_best_checkpoint_only_with_a_validation_split(name):
    cfg = load_config(name)
    has_validation_split = cfg.val_dataloader.dataset.get("split") == "val"
    assert bool(cfg.default_hooks.checkpoint.get("save_best")) == has_validation_split


@pytest.mark.parametrize(
    ("overrides", "expected"), [({}, "PSNR"), ({"default_hooks.checkpoint.save_best": None}, None)]
)
def test_fit_config_selects_the_best_checkpoint_on_user_data(tmp_path, overrides, expected):
    (tmp_path / "data").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 255, (10, 32, 32, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"data/{index}.png")
    cfg = load_config("denoise_uformer_t_gaussian")
    cfg.merge_from_dict({"work_dir": str(tmp_path / "run"), **overrides})
    fit_config(cfg, tmp_path / "data", overrides=overrides)
    assert cfg.default_hooks.checkpoint.save_best == expected

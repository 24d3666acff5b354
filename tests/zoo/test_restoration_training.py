"""The shipped restoration configs through `mmwin train`, `test` and `predict`."""

import numpy as np
import pytest
import scipy.io
import torch
from mmengine.registry import MODELS
from skimage.metrics import peak_signal_noise_ratio

from mmwin.cli import main
from mmwin.config import load_config
from mmwin.engine import launch
from mmwin.images import read_image
from tests.utils.restoration_data import create_image_writer


@pytest.fixture
def write_image():
    return create_image_writer()


def load_small_config(name, crop_size, **options):
    cfg = load_config(name)
    cfg.merge_from_dict({"model.backbone": dict(embed_dims=8, depths=(1, *[0] * 7, 1)), **options})
    for split in ("train", "val", "test"):
        cfg[f"{split}_dataloader"].num_workers = 0
    cfg.train_dataloader.dataset.pipeline[1].size = crop_size
    return cfg


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_denoiser_learns_from_clean_images_in_rectangular_crops(tmp_path, write_image):
    for index, name in enumerate(["train/a", "train/b", "train/c", "train/d", "val/e"]):
        ramp = np.linspace(50, 70, 3 * 50).reshape(50, 3) + 10 * (index % 3 - 1)
        clean = write_image(
            tmp_path / f"data/clean/{name}.png", np.tile(ramp, (35, 1, 1)).astype("u1")
        )
    cfg = load_small_config(
        "denoise_uformer_t_gaussian", (16, 32), **{"optim_wrapper.optimizer.lr": 1e-2}
    )
    cfg.train_cfg.update(max_epochs=2, val_interval=2)
    cfg.param_scheduler = dict(type="CosineAnnealingLR", by_epoch=False)
    cfg.train_dataloader.dataset.indices = [0, 1, 2, 3] * 100
    cfg.default_hooks.visualization.out_dir = "shown"
    launch.train(cfg)
    cfg.load_from = checkpoint = f"{cfg.work_dir}/epoch_2.pth"
    metrics = launch.evaluate(cfg)

    noisy, output, target = np.hsplit(read_image("shown/e.png"), 3)
    np.testing.assert_array_equal(target, clean)
    assert metrics["PSNR"] == pytest.approx(peak_signal_noise_ratio(target, output), abs=0.05)
    assert metrics["PSNR"] > peak_signal_noise_ratio(target, noisy) + 4

    write_image(tmp_path / "noisy.png", noisy)
    main(["predict", checkpoint, "noisy.png"])
    np.testing.assert_allclose(read_image("predictions/noisy.png") / 1, output, atol=1)


def test_sidd_recipe_follows_the_published_schedule(tmp_path, write_image):
    for variant, blocks in ("NOISY", "Noisy"), ("GT", "Gt"):
        image = write_image(
            tmp_path / f"data/sidd/SIDD_Medium_Srgb/Data/0001/0001_{variant}_SRGB_010.PNG"
        )
        name = f"Validation{blocks}BlocksSrgb"
        scipy.io.savemat(tmp_path / f"data/sidd/{name}.mat", {name: image[None, None]})
    cfg = load_small_config(
        "denoise_uformer_t_sidd", 16, **{"train_dataloader.dataset.crops_per_image": 2}
    )
    cfg.train_cfg.update(max_epochs=5, val_interval=5)
    get_scalar = launch.train(cfg).message_hub.get_scalar
    learning_rates = get_scalar("train/lr").data[0]
    np.testing.assert_allclose(learning_rates, [2e-4 / 3, 4e-4 / 3, 2e-4, 2e-4, 2e-4], rtol=1e-3)
    assert learning_rates[4] < learning_rates[3]
    assert np.isfinite(get_scalar("val/PSNR").current())


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("denoise_uformer_t_sidd", 5_230_413),
        ("denoise_uformer_s_sidd", 20_628_317),
        ("denoise_uformer_b_sidd", 50_880_946),
        ("denoise_uformer_s_cross_sidd", 27_949_501),
        ("denoise_uformer_s_concat_cross_sidd", 27_279_231),
    ],
)
def test_uformer_configs_have_the_published_parameter_counts(name, parameters):
    with torch.device("meta"):
        model = MODELS.build(load_config(name).model)
    assert sum(parameter.numel() for parameter in model.parameters()) == parameters

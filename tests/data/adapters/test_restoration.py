import numpy as np
import pytest
from mmengine.registry import DATASETS

from mmwin.errors import MmwinError
from mmwin.images import read_image, write_png
from tests.utils.dataset_writers import create_image, save_image, write_pair_dataset

PAIRED_CONFIG, NOISE_CONFIG = "denoise_uformer_t_sidd", "denoise_uformer_t_gaussian"


def load_pairs(cfg, split):
    dataset = DATASETS.build(dict(cfg[f"{split}_dataloader"].dataset, serialize_data=False))
    return [(sample["inputs"], sample["data_samples"].target) for sample in dataset]


@pytest.mark.parametrize(
    ("config", "inputs", "targets"),
    [
        (PAIRED_CONFIG, "{}/input/{}.png", "{}/groundtruth/{}.png"),
        (PAIRED_CONFIG, "{}/scene/1_NOISY_{}.PNG", "{}/scene/1_GT_{}.PNG"),
        ("deblur_uformer_b_realblur_j", "blur/{}/{}.bmp", "sharp/{}/{}.png"),
        (NOISE_CONFIG, "{}/noisy/{}.png", "{}/clean/{}.png"),
    ],
)
def test_inputs_are_paired_with_targets(configure, data_root, config, inputs, targets):
    cfg = configure(config, write_pair_dataset(data_root, inputs, targets))
    for split in ("train", "val", "test"):
        pairs = load_pairs(cfg, split)
        assert len(pairs) == 6
        for degraded, clean in pairs:
            np.testing.assert_allclose(degraded * 2, clean, atol=1e-6)
    assert [metric.type for metric in cfg.test_evaluator] == ["mmwin.PSNR", "mmwin.SSIM"]


def test_paired_config_rejects_clean_images_and_names_a_noise_config(configure, data_root):
    for index in range(10):
        save_image(data_root / f"{index}.png", create_image(index))
    with pytest.raises(MmwinError, match=rf"holds \*.png \(10\).*input and target.*{NOISE_CONFIG}"):
        configure(PAIRED_CONFIG, data_root)
    cfg = configure(NOISE_CONFIG, data_root)
    pairs = load_pairs(cfg, "train") + load_pairs(cfg, "val")
    assert len(pairs) == 10
    assert all(0.03 < (noisy - clean).std() < 0.1 for noisy, clean in pairs)


def test_one_channel_model_gets_gray_crops_of_image_size(configure, data_root):
    cfg = configure(
        PAIRED_CONFIG,
        write_pair_dataset(data_root),
        {"model.backbone.in_channels": 1},
        image_size=32,
    )
    assert {image.shape for pair in load_pairs(cfg, "train") for image in pair} == {(1, 32, 32)}
    assert cfg.model.backbone.out_channels == 1


def test_configure_rejects_mismatched_sizes_and_channel_counts(configure, data_root):
    save_image(write_pair_dataset(data_root) / "val/target/3.png", create_image(3)[:20])
    with pytest.raises(MmwinError, match=r"input/3.png is 64x48, but .*target/3.png says 64x20"):
        configure(PAIRED_CONFIG, data_root)
    with pytest.raises(MmwinError, match="takes 6 channels"):
        configure("defocus_uformer_b_dpdd", data_root)


def write_12_bit_pairs(data_root):
    for name in ["train/a", "train/b", "val/c"]:
        clean = np.full((16, 16), 1000 + ord(name[-1]), np.uint16)
        clean[0, 0] = 4095 if name == "train/b" else 0
        split, stem = name.split("/")
        save_image(data_root / split / f"target/{stem}.png", clean)
        save_image(data_root / split / f"input/{stem}.png", clean // 2)
    return data_root


@pytest.mark.parametrize(
    ("trained", "white_level"),
    [
        (None, 4095),
        (dict(white_level=16383), 16383),
        (dict(white_level=255), 4095),
        (dict(image_size=(16, 16)), 65535),  # The checkpoint predates `white_level`.
    ],
)
def test_white_level_comes_from_data_or_checkpoint(configure, data_root, trained, white_level):
    cfg = configure(PAIRED_CONFIG, write_12_bit_pairs(data_root), trained=trained)
    [(degraded, clean)] = load_pairs(cfg, "test")
    assert float(clean.max()) == pytest.approx(1099 / white_level)
    assert float(degraded.max()) == pytest.approx(549 / white_level)
    assert cfg.test_dataloader.dataset.metainfo.white_level == white_level


@pytest.mark.parametrize("uint16_side", ["input", "target"])
def test_pairs_may_differ_in_bit_depth(configure, data_root, uint16_side):
    for file in write_pair_dataset(data_root).glob(f"*/{uint16_side}/*.png"):
        write_png(file, read_image(file).astype(np.uint16) * 257)
    for degraded, clean in load_pairs(configure(PAIRED_CONFIG, data_root), "val"):
        np.testing.assert_allclose(degraded * 2, clean, atol=1e-6)


def test_white_level_tolerates_a_small_overshoot(configure, data_root):
    save_image(
        write_12_bit_pairs(data_root) / "val/target/c.png", np.full((16, 16), 4100, np.uint16)
    )
    cfg = configure(PAIRED_CONFIG, data_root, trained=dict(white_level=4095))
    assert cfg.test_dataloader.dataset.metainfo.white_level == 4095

import numpy as np
import pytest
import torch
from PIL import Image

from mmwin.data.transforms.restoration import (
    AddGaussianNoise,
    PairedCenterCrop,
    PairedCrop,
    PairedFlipTurn,
)
from mmwin.errors import MmwinError
from tests.utils.restoration_data import (
    build_noisy_dataset,
    build_paired_dataset,
    create_image_writer,
)


@pytest.fixture
def write_image():
    return create_image_writer()


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 3])
def test_load_image_pair_keeps_the_bit_depth_of_gray_images(
    tmp_path, write_image, suffix, dtype, channels
):
    peak = np.iinfo(dtype).max
    gray = np.array([[0, 1, 2], [peak - 2, peak - 1, peak]], dtype)
    write_image(tmp_path / f"in/a{suffix}", gray)
    write_image(tmp_path / f"out/a{suffix}", np.dstack([gray] * 3))
    sample = build_paired_dataset(tmp_path, channels=channels)[0]
    for image in (sample["inputs"], sample["data_samples"].target):
        np.testing.assert_allclose(image, np.stack([gray / peak] * channels), atol=1e-7)


def test_load_image_pair_handles_alpha_palette_and_exif(tmp_path, write_image):
    upright = Image.fromarray(write_image(tmp_path / "scratch.png")).quantize(16)
    exif = Image.Exif()
    exif[0x0112] = 6
    for name in ("alpha", "palette", "rotated"):
        write_image(tmp_path / f"out/{name}.png", np.array(upright.convert("RGB")))
    (tmp_path / "in").mkdir()
    upright.convert("RGBA").save(tmp_path / "in/alpha.png")
    upright.save(tmp_path / "in/palette.png")
    upright.convert("RGB").rotate(90, expand=True).save(tmp_path / "in/rotated.png", exif=exif)
    for index in range(3):
        sample = build_paired_dataset(tmp_path)[index]
        assert torch.equal(sample["inputs"], sample["data_samples"].target)


@pytest.mark.parametrize(("size", "variants"), [((16, 16), 8), ((16, 20), 4)])
def test_flip_turn_keeps_shape_and_pairing(tmp_path, write_image, size, variants):
    write_image(tmp_path / "out/a.png", write_image(tmp_path / "in/a.png", size=size))
    np.random.seed(0)
    dataset, unique_outputs = build_paired_dataset(tmp_path, PairedFlipTurn()), set()
    for sample in (dataset[0] for _ in range(60)):
        assert sample["inputs"].shape[1:] == size
        assert torch.equal(sample["inputs"], sample["data_samples"].target)
        unique_outputs.add(sample["inputs"].numpy().tobytes())
    assert len(unique_outputs) == variants


@pytest.mark.parametrize(("size", "positions"), [((14, 19), 6), (16, 5), ((40, 19), 2)])
def test_paired_crop_reaches_every_position_and_pads_small_images(
    tmp_path, write_image, size, positions
):
    write_image(tmp_path / "out/a.png", write_image(tmp_path / "in/a.png"))
    np.random.seed(0)
    dataset, unique_outputs = build_paired_dataset(tmp_path, PairedCrop(size)), set()
    for sample in (dataset[0] for _ in range(60)):
        assert sample["inputs"].shape[1:] == tuple(np.broadcast_to(size, 2))
        assert torch.equal(sample["inputs"], sample["data_samples"].target)
        unique_outputs.add(sample["inputs"].numpy().tobytes())
    assert len(unique_outputs) == positions


def test_center_crop_is_limited_to_the_image():
    image = np.arange(60).reshape(6, 10, 1)
    cropped = PairedCenterCrop((8, 4))(dict(input=image, target=image))
    np.testing.assert_array_equal(cropped["input"], image[:, 3:7])


def test_gaussian_noise_has_its_sigma_and_repeats_only_with_a_seed(tmp_path, write_image):
    for name in "ab":
        write_image(tmp_path / f"{name}.png", np.full((100, 100, 3), 128, np.uint8))
    np.random.seed(0)
    unseeded, seeded = (
        build_noisy_dataset(tmp_path, sigma=25),
        build_noisy_dataset(tmp_path, sigma=25, seed=0),
    )
    assert unseeded[0]["inputs"].std() * 255 == pytest.approx(25, rel=0.02)
    assert not torch.equal(unseeded[0]["inputs"], unseeded[0]["inputs"])
    assert torch.equal(seeded[0]["inputs"], seeded[0]["inputs"])
    assert not torch.equal(seeded[0]["inputs"], seeded[1]["inputs"])
    ranged = build_noisy_dataset(tmp_path, sigma=(5, 40))
    sigmas = [ranged[0]["inputs"].std() * 255 for _ in range(30)]
    assert 4.8 < min(sigmas) < 12 and 33 < max(sigmas) < 41


def test_gaussian_noise_rejects_an_existing_input(tmp_path, write_image):
    write_image(tmp_path / "out/a.png", write_image(tmp_path / "in/a.png"))
    with pytest.raises(MmwinError, match="would replace the input of a"):
        build_paired_dataset(tmp_path, AddGaussianNoise(25))[0]

"""Each shipped restoration config's dataset, on a small copy of its distributed layout."""

import numpy as np
import pytest
import scipy.io
import torch
from mmengine.evaluator import Evaluator
from mmengine.registry import DATASETS

from mmwin.config import get_shipped_configs, load_config
from mmwin.errors import MmwinError
from tests.utils.restoration_data import create_image_writer

CONFIGS = [name for name, path in get_shipped_configs().items() if path.parent.name == "uformer"]


@pytest.fixture
def write_image():
    return create_image_writer()


def build_dataset(config, data_root, split="test", **overrides):
    """Build the config's dataset without crops and flips, so that pixels can be compared."""
    settings = load_config(config)[f"{split}_dataloader"].dataset
    pipeline = [settings.pipeline[0], settings.pipeline[-1]]
    return DATASETS.build(dict(settings, data_root=str(data_root), pipeline=pipeline, **overrides))


def assert_pairs_equal(dataset, pairs):
    assert len(dataset) == len(pairs)
    for index, (degraded, clean) in enumerate(pairs):
        sample = dataset[index]
        for actual, stored in (sample["inputs"], degraded), (sample["data_samples"].target, clean):
            expected = stored / np.iinfo(stored.dtype).max
            np.testing.assert_allclose(actual.permute(1, 2, 0), expected, atol=1e-7)


@pytest.fixture
def sidd_pairs(tmp_path, write_image):
    scenes = ["0001_001_S6_00100_00060_3200_L", "0002_001_S6_00100_00020_3200_N"]
    data = tmp_path / "SIDD_Medium_Srgb/Data"
    return [
        [
            write_image(data / scene / f"{scene[:4]}_{variant}_SRGB_{shot}.PNG")
            for variant in ("NOISY", "GT")
        ]
        for scene in scenes
        for shot in ("010", "011")
    ]


def test_sidd_training_images_repeat_and_are_decoded_once(tmp_path, sidd_pairs):
    dataset = build_dataset("denoise_uformer_b_sidd", tmp_path, "train", crops_per_image=2)
    assert_pairs_equal(dataset, [pair for pair in sidd_pairs for _ in range(2)])
    assert len(list((tmp_path / "decoded").iterdir())) == 8


def test_sidd_cache_follows_a_replaced_image(tmp_path, sidd_pairs, write_image):
    dataset = build_dataset("denoise_uformer_b_sidd", tmp_path, "train", crops_per_image=1)
    assert_pairs_equal(dataset, sidd_pairs)
    sidd_pairs[0][0] = write_image(min(tmp_path.rglob("*NOISY*")))
    assert_pairs_equal(dataset, sidd_pairs)


def test_sidd_cache_error_names_cache_dir(tmp_path, sidd_pairs):
    (tmp_path / "decoded").touch()
    with pytest.raises(MmwinError, match="cache_dir=DIR"):
        build_dataset("denoise_uformer_b_sidd", tmp_path, "train")[0]


def test_sidd_blocks_load_and_reject_a_truncated_file(tmp_path):
    blocks = np.random.default_rng(0).integers(0, 256, (2, 2, 3, 8, 8, 3), np.uint8)
    for variant, array in zip(("Noisy", "Gt"), blocks, strict=True):
        name = f"Validation{variant}BlocksSrgb"
        scipy.io.savemat(tmp_path / f"{name}.mat", {name: array})
    pairs = list(zip(*blocks.reshape(2, 6, 8, 8, 3), strict=True))
    assert_pairs_equal(build_dataset("denoise_uformer_b_sidd", tmp_path), pairs)

    truncated_file = tmp_path / "ValidationGtBlocksSrgb.mat"
    truncated_file.write_bytes(truncated_file.read_bytes()[:300])
    with pytest.raises(MmwinError, match=r"ValidationGtBlocksSrgb\.mat"):
        build_dataset("denoise_uformer_b_sidd", tmp_path)


def test_dnd_crops_round_trip_to_a_submission(tmp_path):
    h5py = pytest.importorskip("h5py")
    images = np.random.default_rng(0).random((2, 12, 16, 3), np.float32)
    boxes = np.array([[1, 1, 4, 6], [5, 9, 12, 16]], float)  # MATLAB's top, left, bottom, right
    (tmp_path / "images_srgb").mkdir()
    with h5py.File(tmp_path / "info.mat", "w") as info:
        references = info.create_dataset("info/boundingboxes", (1, 2), h5py.ref_dtype)
        for index, image in enumerate(images):
            references[0, index] = info.create_dataset(f"#refs#/{index}", data=boxes.T).ref
            with h5py.File(tmp_path / f"images_srgb/{index + 1:04d}.mat", "w") as file:
                file["InoisySRGB"] = image.T

    dataset = build_dataset("denoise_uformer_b_dnd", tmp_path)
    metric = load_config("denoise_uformer_b_dnd").test_evaluator[0]
    evaluator = Evaluator(dict(metric, out_dir=tmp_path / "out"))
    for index in range(len(dataset)):
        sample = dataset[index]
        evaluator.process([sample["data_samples"].new(output=sample["inputs"])])
    assert evaluator.evaluate(4) == {"DND/crops": 4}
    bundle = scipy.io.loadmat(tmp_path / "out/bundled/0002.mat")
    first, second = bundle["Idenoised"][0]
    assert first.dtype == np.float32
    assert not bundle["israw"]
    np.testing.assert_array_equal(first, images[1, :4, :6])
    np.testing.assert_array_equal(second, images[1, 4:, 8:])


@pytest.mark.parametrize("split", ["train", "test"])
def test_gopro_pairs_blur_with_sharp(tmp_path, write_image, split):
    pairs = []
    for sequence in ("GOPR0372_07_00", "GOPR0374_11_01"):  # They share their frames' names.
        variants = ("blur", "sharp", "blur_gamma")
        pairs.append(
            [
                write_image(tmp_path / split / sequence / variant / "000047.png")
                for variant in variants
            ][:2]
        )
    dataset = build_dataset("deblur_uformer_b_gopro", tmp_path, split)
    assert_pairs_equal(dataset, pairs)
    assert dataset[0]["data_samples"].name != dataset[1]["data_samples"].name


def test_hide_shares_one_target_directory(tmp_path, write_image):
    files = ["test-close-ups/1fromGOPR0977.png", "test-long-shot/9fromGOPR1089.MP4.png"]
    pairs = [
        (write_image(tmp_path / "test" / file), write_image(tmp_path / "GT" / file.split("/")[1]))
        for file in files
    ]
    assert_pairs_equal(build_dataset("deblur_uformer_b_hide", tmp_path), pairs)


@pytest.mark.parametrize(
    ("subset", "directory"),
    [("J", "RealBlur-J_ECC_IMCORR_centroid_itensity_ref"), ("R", "RealBlur-R_BM3D_ECC_IMCORR")],
)
def test_realblur_reads_its_list_file(tmp_path, write_image, subset, directory):
    lines = [
        [f"{directory}/scene230/{variant}/{variant}_{n}.png" for variant in ("gt", "blur")]
        for n in (7, 1)
    ]
    pairs = [
        (write_image(tmp_path / blurred), write_image(tmp_path / clean)) for clean, blurred in lines
    ]
    listing = "".join(f"{' '.join(line)}\r\n" for line in lines)
    (tmp_path / f"RealBlur_{subset}_test_list.txt").write_text(listing, "utf-8-sig")
    assert_pairs_equal(
        build_dataset(f"deblur_uformer_b_realblur_{subset.lower()}", tmp_path), pairs
    )


@pytest.mark.parametrize(
    ("config", "split", "directory", "targets"),
    [
        ("denoise_uformer_b_sidd", "train", "train", "groundtruth"),
        ("denoise_uformer_b_sidd", "test", "val", "groundtruth"),
        ("deblur_uformer_b_gopro", "train", "train", "groundtruth"),
        ("deblur_uformer_b_hide", "test", "test", "groundtruth"),
        ("deblur_uformer_b_realblur_j", "test", "RealBlur_J/test", "target"),
    ],
)
def test_benchmarks_read_repacked_layouts(tmp_path, write_image, config, split, directory, targets):
    data_root = tmp_path / directory
    pairs = [
        [write_image(data_root / variant / f"{n}.png") for variant in ("input", targets)]
        for n in range(2)
    ]
    assert_pairs_equal(build_dataset(config, tmp_path, split), pairs)


def test_dpdd_stacks_two_16_bit_views(tmp_path, write_image):
    def write_16_bit_image(name):
        return write_image(tmp_path / f"{name}.png", dtype=np.uint16)

    pairs, combined = [], []
    for number in (916, 923):
        views = [
            write_16_bit_image(f"test_{v}/source/1P0A{number + 1:04d}_{v.upper()}") for v in "lr"
        ]
        target = write_16_bit_image(f"test_c/target/1P0A{number:04d}")
        pairs.append((np.dstack(views), target))
        combined.append((write_16_bit_image(f"test_c/source/1P0A{number + 1:04d}"), target))
    assert_pairs_equal(build_dataset("defocus_uformer_b_dpdd", tmp_path), pairs)
    assert_pairs_equal(build_dataset("defocus_uformer_b_dpdd", tmp_path, views="c"), combined)

    min((tmp_path / "test_r/source").iterdir()).unlink()
    with pytest.raises(MmwinError, match="source: 1"):
        build_dataset("defocus_uformer_b_dpdd", tmp_path)


def test_dpdd_trains_on_the_sharpest_patches(tmp_path, write_image):
    image = np.random.default_rng(0).integers(0, 65535, (10, 46, 3), np.uint16)
    image[:, :19] = 0  # The first three of ten patches are flat.
    for directory in ("train_l/source", "train_r/source", "train_c/target"):
        write_image(tmp_path / directory / "1P0A0890.png", image)
    dataset = build_dataset("defocus_uformer_b_dpdd", tmp_path, "train", patch_size=10)
    assert len(dataset) == 7
    for index in range(7):
        sample = dataset[index]
        assert sample["inputs"].shape == (6, 10, 10)
        assert sample["inputs"].any()
        assert torch.equal(sample["inputs"][3:], sample["data_samples"].target)


def test_spa_frames_share_their_targets(tmp_path, write_image):
    clean = {
        xy: write_image(tmp_path / f"real_world_gt/007/007_{xy}.png") for xy in ("0_1", "2_10")
    }
    pairs = [
        (write_image(tmp_path / f"real_world/007/007-{frame}/007-{frame}_{xy}.png"), clean[xy])
        for frame in (0, 1)
        for xy in clean
    ]
    assert_pairs_equal(build_dataset("derain_uformer_b_spa", tmp_path, "train"), pairs)


def test_spa_test_split_loads_and_reports_a_missing_target(tmp_path, write_image):
    data_root = tmp_path / "real_test_1000"
    pairs = [
        (write_image(data_root / f"rain/00{n}.png"), write_image(data_root / f"gt/00{n}gt.png"))
        for n in range(2)
    ]
    assert_pairs_equal(build_dataset("derain_uformer_b_spa", tmp_path), pairs)

    (data_root / "gt/001gt.png").unlink()
    with pytest.raises(MmwinError, match=r"001gt\.png"):
        build_dataset("derain_uformer_b_spa", tmp_path)


@pytest.mark.parametrize("config", CONFIGS)
def test_missing_data_error_names_data_root(tmp_path, config):
    for split in ("train", "test"):
        with pytest.raises(MmwinError, match="--data") as raised:
            build_dataset(config, tmp_path, split)
        assert str(tmp_path) in str(raised.value)

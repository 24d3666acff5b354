import pytest
import torch

from mmwin.errors import MmwinError
from tests.utils.restoration_data import (
    build_noisy_dataset,
    build_paired_dataset,
    create_image_writer,
)


@pytest.fixture
def write_image():
    return create_image_writer()


def test_paired_dataset_matches_by_relative_path_and_stem(tmp_path, write_image):
    for name in ("été 1", "scene/b.v2"):
        write_image(tmp_path / f"out/{name}.BMP", write_image(tmp_path / f"in/{name}.png"))
    for ignored_file in (
        "._été 1.png",
        "Thumbs.db",
        ".ipynb_checkpoints/a.png",
        "album.png/notes.txt",
    ):
        (tmp_path / "in" / ignored_file).parent.mkdir(exist_ok=True)
        (tmp_path / "in" / ignored_file).touch()
    samples = [
        build_paired_dataset(tmp_path)[index]
        for index in range(len(build_paired_dataset(tmp_path)))
    ]
    assert [sample["data_samples"].name for sample in samples] == ["scene/b.v2", "été 1"]
    assert all(torch.equal(s["inputs"], s["data_samples"].target) for s in samples)


def test_clean_dataset_visits_symlinked_directories_once(tmp_path, write_image):
    write_image(tmp_path / "clean/a.png")
    write_image(tmp_path / "elsewhere/b.png")
    (tmp_path / "clean/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "clean")
    dataset = build_noisy_dataset(tmp_path / "clean", sigma=1)
    assert [dataset.get_data_info(i)["name"] for i in range(len(dataset))] == ["a", "linked/b"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"in/b.png": (16, 20), "out/c.png": (16, 20)}, r"(?s)unpaired.*b\.png.*c\.png"),
        ({"in/b.png": (16, 20), "out/b.png": (16, 24)}, r"b\.png is \(20, 16\).*\(24, 16\)"),
        ({"in/b.png": (16, 20), "out/b.png": (20, 16)}, r"b\.png has .*\(16, 20\).*\(20, 16\)"),
        ({"in/a.jpg": (16, 20)}, r"a\.jpg and .*a\.png .*the same image"),
    ],
)
def test_paired_dataset_errors_name_the_files(tmp_path, write_image, files, message):
    for name, size in {"in/a.png": (16, 20), "out/a.png": (16, 20), **files}.items():
        write_image(tmp_path / name, size=size)
    with pytest.raises(MmwinError, match=message):
        build_paired_dataset(tmp_path)[1]


@pytest.mark.parametrize("byte_count", [0, 10, 200])
def test_paired_dataset_names_a_corrupt_image(tmp_path, write_image, byte_count):
    write_image(tmp_path / "out/a.png", write_image(tmp_path / "in/a.png"))
    (tmp_path / "in/a.png").write_bytes((tmp_path / "in/a.png").read_bytes()[:byte_count])
    with pytest.raises(MmwinError, match=r"a\.png: it is not a readable image"):
        build_paired_dataset(tmp_path)[0]

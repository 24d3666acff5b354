"""The contents of a wheel, and that it works outside the repository."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def site_packages(tmp_path_factory):
    """The directory of an extracted wheel that was built from the sdist."""
    pytest.importorskip("build")
    directory = tmp_path_factory.mktemp("packaging")
    ignore = shutil.ignore_patterns(".mim", "__pycache__")
    for name in ("mmwin", "configs", "tools"):
        shutil.copytree(ROOT / name, directory / "source" / name, ignore=ignore)
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "model-index.yml", "LICENSE"):
        shutil.copy(ROOT / name, directory / "source")
    (directory / "source" / "README.md").touch()
    command = [
        sys.executable,
        "-m",
        "build",
        "--no-isolation",
        "--outdir",
        directory,
        directory / "source",
    ]
    subprocess.run(command, check=True, capture_output=True)
    [wheel] = directory.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(directory / "site")
    return directory / "site"


def list_files(directory):
    paths = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {path for path in paths if not {"__pycache__", ".mim"}.intersection(path.parts)}


def test_wheel_contains_package_configs_and_tools(site_packages):
    assert list_files(site_packages / "mmwin") == list_files(ROOT / "mmwin")
    for name in ("configs", "tools"):
        assert list_files(site_packages / "mmwin" / ".mim" / name) == list_files(ROOT / name)
    assert (site_packages / "mmwin" / ".mim" / "model-index.yml").is_file()


def test_wheel_requires_no_openmmlab_stack_without_extras(site_packages):
    [metadata] = site_packages.glob("*.dist-info/METADATA")
    lines = metadata.read_text().splitlines()
    required = [
        line.split()[1] for line in lines if "Requires-Dist" in line and "extra" not in line
    ]
    assert required
    stack = ("mm", "torch", "numpy", "opencv", "scikit", "scipy")
    assert not [name for name in required if name.startswith(stack)]


def test_installed_tool_finds_configs_from_any_directory(site_packages, tmp_path):
    pytest.importorskip("mmdet")
    (tmp_path / "custom.py").write_text('_base_ = "mmwin::cswin/mask_rcnn_cswin_t_coco.py"')
    process = subprocess.run(
        [sys.executable, site_packages / "mmwin/.mim/tools/train.py", "custom.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site_packages)},
        capture_output=True,
        text=True,
    )
    assert "instances_train2017.json  (missing)" in process.stderr

import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from mmwin.cli import doctor, main
from mmwin.errors import MmwinError, import_optional

ROOT = Path(__file__).parents[2]


def test_doctor_describes_working_environment(capsys):
    main(["doctor"])
    report = capsys.readouterr().out
    assert metadata.version("torch") in report
    assert all(text in report for text in ("attention on", "operators", "No problems found"))


def test_doctor_exits_without_leak_warning_after_loading_triton():
    process = subprocess.run(
        [sys.executable, "-m", "mmwin", "doctor"], capture_output=True, text=True
    )
    assert process.stdout.endswith("No problems found.\n")
    assert "leaked" not in process.stderr


def test_doctor_accepts_onnx_only_environment(monkeypatch, capsys):
    monkeypatch.setattr(doctor, "find_spec", {"cv2", "onnxruntime"}.__contains__)
    main(["doctor"])
    assert "exported models alone" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("module", "message", "fix"),
    [
        ("cv2", "libGL.so.1: cannot open shared object file", "opencv-python-headless"),
        ("mmdet.models", "MMCV==2.2.0 is used but incompatible.", "install mmcv-lite==2.1.0"),
        ("mmcv.ops", "/a/mmcv/_ext.so: undefined symbol: _ZN3c10", "install mmcv-lite==2.1.0"),
        ("mmseg.models", "No module named 'ftfy'", "pip install ftfy regex"),
        ("torchvision", "operator torchvision::nms does not exist", "torch torchvision"),
        ("torch", "something new", "something new"),
    ],
)
def test_doctor_prints_fix_for_import_error(monkeypatch, capsys, module, message, fix):
    def import_module(name, original=doctor.import_module):
        if name == module:
            raise ImportError(message)
        return original(name)

    monkeypatch.setattr(doctor, "import_module", import_module)
    monkeypatch.setattr(metadata, "packages_distributions", dict)
    with pytest.raises(SystemExit, match="1"):
        main(["doctor"])
    assert fix in capsys.readouterr().out


def test_doctor_finds_conflicting_distributions(monkeypatch, capsys):
    monkeypatch.setattr(metadata, "packages_distributions", lambda: {"mmcv": ["mmcv", "mmcv-lite"]})
    monkeypatch.setattr(metadata, "version", lambda name: "2.1.0")
    with pytest.raises(SystemExit, match="1"):
        main(["doctor"])
    assert "pip uninstall -y mmcv mmcv-lite &&" in capsys.readouterr().out


@pytest.mark.parametrize(
    "entry",
    [
        [ROOT / "tools" / "train.py", "any.py"],
        ["-m", "mmwin", "demo"],
        ["-m", "mmwin", "doctor"],
        ["-c", "from mmwin import SwinTransformer"],
    ],
)
def test_entry_point_without_dependencies_prints_install_command(entry):
    command = [sys.executable, "-S", *entry]  # without site-packages
    environment = os.environ | {"PYTHONPATH": ""}
    process = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert process.returncode == 1
    assert f"pip install '{ROOT}[openmmlab]'" in process.stdout + process.stderr
    assert "-c" in entry or "Traceback" not in process.stderr


def test_import_optional_raises_on_first_use():
    assert import_optional("pytest", "pytest") is pytest
    missing = import_optional("not_installed", "its-name")
    with pytest.raises(MmwinError, match="pip install its-name"):
        missing.anything()


@pytest.mark.parametrize("device_count", [0, 1])
def test_doctor_reports_unusable_gpu(device_count, monkeypatch, capsys):
    import torch

    if torch.cuda.is_available():
        pytest.skip("this GPU works")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: device_count)
    monkeypatch.setattr(doctor, "_has_nvidia_gpu", lambda: True)
    with pytest.raises(SystemExit, match="1"):
        main(["doctor"])
    assert "Install the PyTorch build that supports this GPU" in capsys.readouterr().out

"""The commands that training prints run unchanged, and reproduce the trained model."""

import json
import shlex
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from mmwin.cli import main
from tests.utils.small_runs import CLASSIFIER_CONFIG, write_color_dataset

pytest.importorskip("mmpretrain")
pytestmark = pytest.mark.slow

CUSTOM_MODULE = """
from mmpretrain.models import GlobalAveragePooling
from mmpretrain.registry import MODELS

@MODELS.register_module(force=True)
class CustomPooling(GlobalAveragePooling):
    pass
"""
CUSTOM_SETTINGS = """
model.update(neck=dict(type="CustomPooling"))
custom_imports = dict(imports=["mmwin", "custom_pooling"])
custom_hooks = [dict(type="EarlyStoppingHook", monitor="accuracy/top1"), dict(type="EMAHook")]
"""


class ExportStarted(BaseException):
    pass


def test_printed_commands_reproduce_model_with_custom_code(tmp_path, monkeypatch, capsys):
    exported_models = []

    def record_model(model, *args, **kwargs):  # Tracing would take most of this test's time.
        exported_models.append(model)
        raise ExportStarted

    monkeypatch.setattr("mmwin.export.export_onnx", record_model)
    monkeypatch.chdir(tmp_path)
    original_path = sys.path
    monkeypatch.setattr(sys, "path", list(original_path))
    write_color_dataset(tmp_path / "my data")
    Path("code").mkdir()
    Path("code/custom_pooling.py").write_text(CUSTOM_MODULE)
    Path("code/user.py").write_text(
        CLASSIFIER_CONFIG.replace("dataset=dict(pipeline=steps)", "") + CUSTOM_SETTINGS
    )
    Path("model.onnx").touch()
    flags = "--data 'my data' --epochs 1 --image-size 64 --work-dir run"
    main(shlex.split(f"train code/user.py {flags}"))
    lines = capsys.readouterr().out.partition("Next:\n")[2].splitlines()
    commands = [shlex.split(line)[1:] for line in lines]
    assert [command[0] for command in commands] == ["test", "predict", "export"]
    saved_config = Path("run/user.py").read_text("utf-8")
    for command in commands:
        sys.path[:] = original_path  # as in a new process
        del sys.modules["custom_pooling"]
        with suppress(ExportStarted):
            main(command)
    assert Path("run/user.py").read_text("utf-8") == saved_config
    assert json.loads(Path("run/report.json").read_text("utf-8"))
    assert commands[2][2] == "model-2.onnx"
    assert exported_models[0].cfg.test_pipeline[2].crop_size == 64

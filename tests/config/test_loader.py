import sys

import pytest

from mmwin.config import CONFIG_DIRECTORY, find_config, load_config
from mmwin.errors import MmwinError
from mmwin.tasks import get_task


@pytest.mark.parametrize("name", ["upernet_swin_t_ade20k", "upernet_swin_t_ade20k.py"])
def test_find_config_accepts_shipped_name(name):
    assert find_config(name) == CONFIG_DIRECTORY / "swin" / "upernet_swin_t_ade20k.py"


def test_find_config_suggests_closest_name():
    with pytest.raises(MmwinError, match="Did you mean mask_rcnn_cswin_t_coco"):
        find_config("maskrcnn_cswin_t_coco")


@pytest.mark.parametrize(
    ("base", "task"),
    [
        ("mmdet::_base_/default_runtime.py", "detection"),
        ("mmseg::_base_/default_runtime.py", "segmentation"),
        ("mmpretrain::_base_/default_runtime.py", "classification"),
        ("mmwin::cswin/mask_rcnn_cswin_t_coco.py", "detection"),
    ],
)
def test_load_config_resolves_bases_in_every_package(tmp_path, base, task):
    pytest.importorskip(base.partition("::")[0])
    (tmp_path / "custom.py").write_text(f"_base_ = {base!r}")
    assert get_task(load_config(tmp_path / "custom.py")).name == task


def test_load_config_reports_byte_order_mark(tmp_path):
    (tmp_path / "custom.py").write_text("lr = 0.1", encoding="utf-8-sig")
    with pytest.raises(MmwinError, match="UTF-8 without BOM"):
        load_config(tmp_path / "custom.py")


@pytest.mark.parametrize("text", ["model = dict(", "_base_ = 'mmwin::none.py'", "a = b"])
def test_load_config_names_invalid_file(tmp_path, text):
    (tmp_path / "custom.py").write_text(text)
    with pytest.raises(MmwinError, match=r"Cannot read the config .*custom\.py"):
        load_config(tmp_path / "custom.py")


def test_load_config_imports_modules_next_to_config_and_base(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "base").mkdir()
    (tmp_path / "base/beside_the_base.py").touch()
    (tmp_path / "base/base.py").write_text("a = 1")
    (tmp_path / "beside_the_config.py").touch()
    names = ["beside_the_base", "beside_the_config"]
    text = f"_base_ = 'base/base.py'\ncustom_imports = dict(imports={names})"
    (tmp_path / "custom.py").write_text(text)
    load_config(tmp_path / "custom.py")
    assert all(sys.modules.pop(name) for name in names)

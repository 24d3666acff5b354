"""An evaluation replaces only the visualizations and reports that mmwin wrote."""

import json

import pytest
import torch
from mmengine.structures import BaseDataElement

from mmwin.errors import MmwinError


def test_repeated_evaluation_preserves_user_files(tmp_path, run_evaluation):
    target = torch.full((3, 16, 16), 0.5)
    images = dict(input=target + 0.2, output=target + 0.1, target=target)
    samples = [BaseDataElement(metainfo=dict(name="scene"), **images)]
    (tmp_path / "report.html").write_text("user")
    for _ in range(2):
        run_evaluation("mmwin", samples, [dict(type="mmwin.PSNR")], show_dir="shown")
    assert json.loads((tmp_path / "report-2.json").read_text())["images"] == 1

    (tmp_path / "shown/scene.png").write_text("user")
    with pytest.raises(MmwinError, match=r"scene\.png exists"):
        run_evaluation("mmwin", samples, [dict(type="mmwin.PSNR")], show_dir="shown")
    assert [(tmp_path / name).read_text() for name in ("report.html", "shown/scene.png")] == [
        "user"
    ] * 2

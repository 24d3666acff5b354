import pytest

from mmwin.config import load_config

PURE_PYTHON_CONFIG = """
from mmcv.ops import nms
from mmcv.transforms import LoadImageFromFile
from mmdet.models import FPN, RetinaNet
from mmengine.optim import CosineAnnealingLR
from torch.nn import BatchNorm2d
from torch.optim import AdamW
from mmwin import SwinTransformer
model = dict(type=RetinaNet, backbone=dict(type=SwinTransformer),
    neck=dict(type=FPN, norm_cfg=dict(type=BatchNorm2d)), test_cfg=dict(nms=dict(type=nms)))
pipeline = [dict(type=LoadImageFromFile)]
optimizer = dict(type=AdamW)
param_scheduler = dict(type=CosineAnnealingLR)
"""


def test_load_config_converts_classes_to_registered_names(tmp_path):
    pytest.importorskip("mmdet")
    (tmp_path / "user.py").write_text(PURE_PYTHON_CONFIG)
    assert load_config(tmp_path / "user.py").to_dict() == dict(
        default_scope="mmdet",
        model=dict(
            type="RetinaNet",
            backbone=dict(type="mmwin.SwinTransformer"),
            neck=dict(type="FPN", norm_cfg=dict(type="BN")),
            test_cfg=dict(nms=dict(type="nms")),
        ),
        pipeline=[dict(type="LoadImageFromFile")],
        optimizer=dict(type="AdamW"),
        param_scheduler=dict(type="CosineAnnealingLR"),
    )

"""Configs and metadata stored by older releases are translated to the current format."""

import copy

import pytest
from mmengine import Config

from mmwin.checkpoints import CheckpointMetadata
from mmwin.checkpoints.migration import migrate_config, migrate_dataset_meta


@pytest.mark.parametrize("config_class", [dict, Config])
@pytest.mark.parametrize(
    ("scope", "type_name"),
    [
        ("mmwin", "mmwin.ComparisonHook"),
        ("mmwin", "ComparisonHook"),
        ("mmseg", "mmwin.SegmentationPicturesHook"),
    ],
)
def test_migrate_config_renames_removed_types(config_class, scope, type_name):
    hook = dict(type=type_name, out_dir="shown")
    cfg = config_class(
        dict(default_scope=scope, default_hooks=dict(visualization=hook), custom_hooks=[dict(hook)])
    )
    migrate_config(cfg)
    expected = dict(type="mmwin.PicturesHook", out_dir="shown")
    assert cfg["default_hooks"]["visualization"] == cfg["custom_hooks"][0] == expected


def test_migrate_config_keeps_other_types():
    types = ["ComparisonHook", "mmseg.ComparisonHook", "mmwin.ReportHook", dict]
    cfg = dict(default_scope="mmseg", custom_hooks=[dict(type=value) for value in types])
    expected = copy.deepcopy(cfg)
    migrate_config(cfg)
    assert cfg == expected


def test_parse_config_migrates_embedded_config():
    metadata = CheckpointMetadata("old.pth", dict(cfg="hook = dict(type='mmwin.ComparisonHook')"))
    assert metadata.parse_config("hook") == dict(hook=dict(type="mmwin.PicturesHook"))


@pytest.mark.parametrize(
    "meta",
    [
        dict(CLASSES=["cat"]),
        dict(dataset_meta=dict(CLASSES=["cat"], PALETTE=None)),
        dict(CLASSES=["dog"], dataset_meta=dict(classes=["cat"])),
    ],
)
def test_migrate_dataset_meta_returns_lowercase_keys(meta):
    assert migrate_dataset_meta(meta) == dict(classes=["cat"])
    assert CheckpointMetadata("old.pth", meta).classes == ["cat"]

"""Translate the configs and checkpoint metadata of older releases into the current format."""

import re
from collections.abc import Mapping
from typing import Any

from mmengine import Config

from mmwin.config.utils import iter_dicts

#: The current name of each registered type that was removed, by the name that configs store.
RENAMED_TYPES = {
    "mmwin.ComparisonHook": "mmwin.PicturesHook",
    "mmwin.SegmentationPicturesHook": "mmwin.PicturesHook",
}
#: The entry of a checkpoint's `meta` with each backbone's `function_settings`, from 0.3.0 on.
SETTINGS_KEY = "backbone_settings"


def migrate_config(cfg: Config | dict[str, Any]) -> None:
    """Replace every `type` in `cfg` that `RENAMED_TYPES` lists, in place.

    A name without a scope is replaced only in the scope `mmwin`. Elsewhere it is a user's class.
    """
    for node in iter_dicts(cfg):
        if isinstance(type_name := node.get("type"), str):
            scope = node.get("_scope_", cfg.get("default_scope"))
            scoped_name = type_name if "." in type_name else f"{scope}.{type_name}"
            if scoped_name in RENAMED_TYPES:
                node["type"] = RENAMED_TYPES[scoped_name]


def restore_swin_defaults(cfg: dict[str, Any], meta: Mapping[str, Any]) -> None:
    """Write into the embedded `cfg` the defaults that Swin had in MMPretrain before 0.3.0."""
    if SETTINGS_KEY in meta or cfg.get("default_scope") != "mmpretrain":
        return
    for node in iter_dicts(cfg.get("model")):
        if re.fullmatch(r"mmwin\.(.+\.)?SwinTransformer", str(node.get("type"))):
            node.setdefault("pad_small_map", True)
            node.setdefault("out_indices", (0, 1, 2, 3))


def migrate_dataset_meta(meta: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `dataset_meta` in a checkpoint's `meta`, with lowercase keys and no None values.

    Checkpoints from before MMEngine have `CLASSES` and `PALETTE` directly in `meta`, and early
    versions of MMEngine kept those uppercase keys in `dataset_meta`.
    """
    dataset_meta = meta.get("dataset_meta") or {
        key: meta.get(key) for key in ("CLASSES", "PALETTE")
    }
    return {key.lower(): value for key, value in dataset_meta.items() if value is not None}

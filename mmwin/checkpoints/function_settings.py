"""The backbone arguments that change its function but not the shapes of its weights.

A checkpoint records them in `meta[SETTINGS_KEY]`, by the backbone's state dict prefix. For a file
without that record, they are inferred from its embedded config or from its state dict format.
"""

from contextlib import suppress
from typing import Any

from mmwin.checkpoints.formats import ORIGINAL_CONCAT_CROSS, DetectedBackbone
from mmwin.checkpoints.metadata import CheckpointMetadata, UnsafeConfigError
from mmwin.checkpoints.migration import SETTINGS_KEY
from mmwin.config.utils import get_type_name, normalize_config

FunctionSettings = dict[str, Any]

#: The settings of each backbone, with the values that a config without a record implies.
DEFAULT_SETTINGS: dict[str, FunctionSettings] = {
    "SwinTransformer": dict(shift=True, pad_small_map=True, qk_scale=None),
    "CSWinTransformer": dict(
        stripe_widths=[1, 2, 7, 7], regions=["vertical", "horizontal"], sequential=False
    ),
    "Uformer": dict(shift_bottleneck=False),
}
#: Settings that are compared only if the embedded config assigns them.
OPTIONAL_SETTINGS = ("num_heads", "strides", "act_cfg")
#: Marks weights from the authors' `concat_cross` Uformer, which mmwin computes differently.
ORIGINAL_MASK_KEY = "has_original_concat_cross_mask"


def read_function_settings(
    metadata: CheckpointMetadata, backbone: DetectedBackbone
) -> FunctionSettings:
    """Return the settings that `backbone` in a checkpoint is known to have been trained with."""
    record = metadata.meta.get(SETTINGS_KEY)
    if isinstance(record, dict) and isinstance(record.get(backbone.prefix), dict):
        return normalize_config(record[backbone.prefix])
    if backbone.format is ORIGINAL_CONCAT_CROSS:
        return {ORIGINAL_MASK_KEY: True}
    if backbone.format.family == "swin" and backbone.format.renames:
        return dict(shift=True)  # These libraries have no option to disable it.
    with suppress(UnsafeConfigError, LookupError, TypeError, AttributeError):
        return _infer_from_config(metadata.parse_config("default_scope", "model"), backbone.prefix)
    return {}


def find_setting_differences(trained: FunctionSettings, configured: FunctionSettings) -> list[str]:
    """Return a description of each setting that both have, with different values."""
    configured = normalize_config(configured)
    differences = []
    for name, trained_value in trained.items():
        value = configured.get(name, trained_value)
        is_per_stage = name in ("stripe_widths", "num_heads", "strides")
        if is_per_stage and isinstance(trained_value, list):
            # The model may have fewer stages, and CSWin's last stage has no stripes.
            is_equal = all(a == b for a, b in zip(value, trained_value, strict=False))
        else:
            is_equal = value == trained_value
        if not is_equal:
            differences.append(f"{name}={trained_value!r} (the model has {value!r})")
    return differences


def _infer_from_config(cfg: dict[str, Any], prefix: str) -> FunctionSettings:
    node = cfg["model"]
    for name in prefix.split(".")[:-1]:
        node = node[name]
    settings = dict(DEFAULT_SETTINGS[get_type_name(node)])
    if "pad_small_map" in settings and cfg["default_scope"] == "mmpretrain":
        settings["pad_small_map"] = False
    assigned_names = [name for name in (*settings, *OPTIONAL_SETTINGS) if name in node]
    return normalize_config(
        settings | {name: node[name] for name in assigned_names if node[name] is not None}
    )

"""Read the config embedded in a checkpoint without executing it.

MMEngine saves the config as Python source, and building from it can call any installed function:
through `custom_imports`, through `type="os.system"`, and through components that `eval` an argument
or open a path. The source is therefore only parsed, and the required sections may contain only
numbers, identifier-like strings and the names of allowed components.
"""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from importlib import import_module
from typing import Any
from unittest.mock import patch

from mmengine import Config

from mmwin.checkpoints.metadata import CheckpointMetadata, UnsafeConfigError
from mmwin.config.utils import get_dataset_config, get_type_name
from mmwin.errors import MmwinError, require_packages
from mmwin.tasks import TASKS

SECTIONS = ("default_scope", "model", "data_preprocessor", "test_dataloader")
_TTA_SECTIONS = ("tta_model", "tta_pipeline")
# Neither prediction nor evaluation needs these keys, and several contain paths or URLs.
_UNUSED_KEYS = {
    *("init_cfg", "pretrained", "batch_augments", "backend_args"),
    *("ann_file", "format_only", "outfile_prefix", "output_dir", "out_dir"),
}

_SAFE_STRING_PATTERN = re.compile(r"[\w#-]*")
_TYPE_NAME_PATTERN = re.compile(rf"(({'|'.join(TASKS)})\.)?\w+")
_OPERATORS = ("nms", "soft_nms", "RoIAlign", "RoIPool")  # Looked up in mmcv.ops, not in a registry.
# Modules of layers and transforms. Wrappers of other libraries are excluded: they load files.
_ALLOWED_MODULE_PATTERN = re.compile(
    r"""(?!.*(timm|vlfusion|d2_wrapper))(
        mmwin | torch\.nn | mmengine\.(model | utils\.dl_utils)
        | mmcv\.(cnn\.bricks | ops | transforms)
        | mm(det|seg|pretrain)\.(datasets\.transforms | evaluation\.metrics)
        | mm(det|seg|pretrain)\.models\.(
            backbones | necks | (dense_|roi_|seg_|decode_)?heads | layers | losses
            | peft | detectors | segmentors | classifiers\.image
            | (utils\.)?(data_preprocessors? | norm)
            | task_modules\.(assigners | coders | prior_generators | samplers)
        )
    )\b""",
    re.VERBOSE,
)


def build_prediction_config(metadata: CheckpointMetadata) -> Config:
    """Return the scope, the model and the `test_pipeline` that a checkpoint was trained with."""
    return _build_validated_config(metadata, select_prediction_sections, "--config CONFIG")


def build_test_config(metadata: CheckpointMetadata) -> Config:
    """Return the config for evaluating a checkpoint, without the dataset's paths."""

    def select_test_sections(cfg: dict[str, Any]) -> dict[str, Any]:
        return dict(
            select_prediction_sections(cfg),
            test_pipeline=remove_unused_keys(
                get_dataset_config(cfg["test_dataloader"])["pipeline"]
            ),
            test_evaluator=remove_unused_keys(cfg["test_evaluator"]),
            randomness=dict(
                seed=None, deterministic=bool((cfg.get("randomness") or {}).get("deterministic"))
            ),
        )

    cfg = _build_validated_config(metadata, select_test_sections, "mmwin test CONFIG CHECKPOINT")
    cfg.test_cfg = dict(type="TestLoop")
    cfg.test_dataloader = dict(
        batch_size=1,
        num_workers=2,
        sampler=dict(type="DefaultSampler", shuffle=False),
        dataset=dict(type="BaseDataset", pipeline=cfg.pop("test_pipeline")),
    )
    return cfg


def build_tta_config(metadata: CheckpointMetadata) -> Config:
    """Return a checkpoint's `tta_model` and `tta_pipeline`, which are None if it has none."""

    def select_tta_sections(cfg: dict[str, Any]) -> dict[str, Any]:
        return {key: remove_unused_keys(cfg.get(key)) for key in ("default_scope", *_TTA_SECTIONS)}

    return _build_validated_config(metadata, select_tta_sections, "mmwin test CONFIG CHECKPOINT")


def _build_validated_config(
    metadata: CheckpointMetadata, select_sections: Callable[[dict], dict], usage: str
) -> Config:
    if not metadata.config_text:
        raise MmwinError(
            f"{metadata.source} holds no config. Pass the one it was trained with: {usage}. "
            "`mmwin list` shows the shipped ones."
        )
    try:
        sections = select_sections(
            metadata.parse_config(*SECTIONS, *_TTA_SECTIONS, "test_evaluator", "randomness")
        )
        validate_embedded_config(sections, sections["default_scope"])
    except (UnsafeConfigError, LookupError, TypeError, AttributeError) as error:
        problem = error if isinstance(error, UnsafeConfigError) else "is incomplete"
        raise MmwinError(
            f"The config inside {metadata.source} {problem}. It is read as data, so it cannot use "
            f"custom code or files. If you trust the run, pass its config file: {usage}."
        ) from error
    return Config(sections)


def select_prediction_sections(cfg: dict[str, Any]) -> dict[str, Any]:
    """Return the scope, the model and the test pipeline without its annotation loaders."""
    transforms = (
        get_dataset_config(cfg["test_dataloader"])["pipeline"] if cfg.get("test_dataloader") else []
    )
    pipeline = remove_unused_keys(remove_annotation_loaders(transforms))
    return dict(
        default_scope=cfg["default_scope"], model=extract_model_config(cfg), test_pipeline=pipeline
    )


def extract_model_config(cfg: dict[str, Any]) -> dict[str, Any]:
    """Return `cfg["model"]` with its data preprocessor and without training-only keys."""
    model = {key: None if key == "train_cfg" else value for key, value in cfg["model"].items()}
    if cfg.get("data_preprocessor"):
        model.setdefault("data_preprocessor", cfg["data_preprocessor"])
    return remove_unused_keys(model)


def is_loading_transform(transform: dict[str, Any]) -> bool:
    """Return whether `transform` loads a file: the image if it is first, otherwise annotations."""
    return get_type_name(transform).startswith("Load")


def remove_annotation_loaders(transforms: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return transforms[:1] + [
        transform for transform in transforms[1:] if not is_loading_transform(transform)
    ]


def remove_unused_keys(node: Any) -> Any:
    """Return a copy of `node` without `_UNUSED_KEYS` and without paths in `class_weight`."""
    if isinstance(node, dict):
        return {
            key: remove_unused_keys(value)
            for key, value in node.items()
            if key not in _UNUSED_KEYS and not (key == "class_weight" and isinstance(value, str))
        }
    return type(node)(map(remove_unused_keys, node)) if isinstance(node, list | tuple) else node


def disable_registry_imports() -> AbstractContextManager:
    """Return a context in which registries do not import unregistered names."""
    registry = import_module("mmengine.registry.registry")
    return patch.object(registry, "get_object_from_string", lambda name: None)


def validate_embedded_config(node: Any, scope: str) -> None:
    """Raise `UnsafeConfigError` unless `node` is safe to build in `scope`."""
    if isinstance(node, dict):
        scope = node.get("_scope_", scope)
        if scope not in list(TASKS):
            raise UnsafeConfigError(f"names the scope {scope!r}")
        if "type" in node and not _is_allowed_type(node["type"], scope):
            raise UnsafeConfigError(f"names the type {node['type']!r}")
        # In LoRA's `targets`, `type` is a regular expression for layer names.
        exempt_keys = ("type", "targets") if get_type_name(node) == "LoRAModel" else ("type",)
        node = [value for key, value in node.items() if key not in exempt_keys]
    if isinstance(node, list | tuple | set):
        for child in node:
            validate_embedded_config(child, scope)
    elif isinstance(node, bytes) or (
        isinstance(node, str) and not _SAFE_STRING_PATTERN.fullmatch(node)
    ):
        raise UnsafeConfigError(f"holds the text {node!r}")


def _is_allowed_type(name: object, scope: str) -> bool:
    if name in _OPERATORS:
        return True
    if not isinstance(name, str) or not _TYPE_NAME_PATTERN.fullmatch(name):
        return False
    require_packages(scope, name.partition(".")[0])
    registries = vars(import_module(f"{scope}.registry"))
    with disable_registry_imports():
        registry_names = registries.keys() & {"MODELS", "TASK_UTILS", "TRANSFORMS", "METRICS"}
        components = [
            component
            for registry_name in registry_names
            if (component := registries[registry_name].get(name))
        ]
    modules = [(c.func if isinstance(c, partial) else c).__module__ for c in components]
    return bool(modules) and all(map(_ALLOWED_MODULE_PATTERN.match, modules))

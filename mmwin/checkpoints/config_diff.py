"""Compare a config with the one embedded in a checkpoint, and apply the differences."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from mmengine import Config

from mmwin.checkpoints import CheckpointMetadata, embedded_config, read_checkpoint_metadata
from mmwin.config.changes import ConfigPlan, Priority, apply_plan
from mmwin.config.explicit_keys import Source, find_explicit_keys
from mmwin.config.key_paths import MISSING, format_key, get_value
from mmwin.config.utils import (
    get_dataset_config,
    get_default_metainfo,
    get_type_name,
    iter_dataset_configs,
    iter_dicts,
    normalize_config,
)
from mmwin.errors import MmwinError, format_items
from mmwin.registry import HEADS
from mmwin.tasks import get_task

TEST_PIPELINE_PATH = "test_dataloader.dataset.pipeline"
#: Keys of a model config that do not affect predictions.
TRAINING_ONLY_KEYS = {
    *("train_cfg", "auxiliary_head", "frozen_stages", "norm_eval", "with_cp", "convert_weights"),
    *("drop_path_rate", "drop_rate", "attn_drop_rate", "dropout_ratio"),
}
#: Keys that affect predictions, but that the weights do not depend on.
TEST_SETTING_KEYS = {"test_cfg", "padding", "max_side", "tile_size", "tile_overlap"}


class ConfigDifference(NamedTuple):
    """A config key with different values. A value is None if that config lacks the key."""

    path: str
    configured: Any
    trained: Any

    def __str__(self) -> str:
        trained, configured = _format_value(self.trained), _format_value(self.configured)
        return f"{self.path}={trained} (the config has {configured})"

    @property
    def is_weight_dependent(self) -> bool:
        """Whether the weights depend on this value, unlike a test-time setting."""
        return not _is_test_setting(self.path)


def apply_checkpoint_config(
    cfg: Config, metadata: CheckpointMetadata, overrides: Mapping[str, Any], *, test_settings: bool
) -> list[str]:
    """Update `cfg` in place with the values that a checkpoint was trained with.

    Args:
        cfg: The config to update.
        metadata: The checkpoint's metadata, which contains its config.
        overrides: The values that the user set, by dotted key. They are kept.
        test_settings: Whether to also apply test-time settings, such as the image size and the
            thresholds. If False, their differences are only reported.

    Returns:
        Log messages that list the applied and the retained values.
    """
    if not metadata.config_text:
        return []
    try:
        trained = metadata.parse_config(*embedded_config.SECTIONS)
        if trained.get("default_scope") != cfg.get("default_scope"):
            return []  # Loading will reject these weights or use only the backbone.
        differences = [
            *diff_model_configs(cfg.to_dict(), trained),
            *_diff_test_pipelines(cfg, trained),
        ]
    except (embedded_config.UnsafeConfigError, LookupError, TypeError, AttributeError):
        return [f"The config inside {metadata.source} cannot be parsed, so it was not compared."]
    differences = [
        difference
        for difference in differences
        if not (difference.is_weight_dependent and _is_overridden(difference, overrides))
    ]
    applied = [
        difference
        for difference in differences
        if difference.is_weight_dependent
        or (test_settings and not _is_overridden(difference, overrides))
    ]
    for difference in applied:
        try:
            embedded_config.validate_embedded_config(difference.trained, trained["default_scope"])
        except embedded_config.UnsafeConfigError as error:
            raise MmwinError(
                f"{metadata.source} was trained with {difference}. That value cannot be loaded "
                f"from the file, because it {error}. Pass the config saved with the checkpoint."
            ) from error
        _apply_difference(cfg, difference)
        # The overrides inside a replaced component carry over to the new one.
        prefix = f"{difference.path}."
        cfg.merge_from_dict({key: overrides[key] for key in overrides if key.startswith(prefix)})
    differences_by_template = {
        "Using what {} was trained with: {}.": applied,
        "Keeping the config's settings, though {} has {}.": [
            d for d in differences if d not in applied
        ],
    }
    return [
        template.format(metadata.source, format_items(group, 12))
        for template, group in differences_by_template.items()
        if group
    ]


def plan_checkpoint_settings(
    plan: ConfigPlan, metadata: CheckpointMetadata, *, test_settings: bool
) -> bool:
    """Plan the changes of `apply_checkpoint_config`. Return whether the configs differ.

    Every explicit test-time setting is kept. A setting that the weights depend on is kept only if
    an option or a program has set it, since a file may predate the run's own options.
    """
    overrides = {}
    for path, source in plan.explicit_keys.sources.items():
        key, value = format_key(path), get_value(plan.draft, path)
        if value is not MISSING and (source > Source.FILE or _is_test_setting(key)):
            overrides[key] = value
    messages = apply_checkpoint_config(plan.draft, metadata, overrides, test_settings=test_settings)
    plan.record("the checkpoint was trained with it", Priority.STRUCTURAL)
    plan.messages += messages
    return bool(messages)


def load_checkpoint_config(cfg: Config) -> None:
    """Apply the config embedded in `cfg.load_from`, as `plan_checkpoint_settings` describes."""
    if cfg.filename and cfg.get("load_from"):
        plan = ConfigPlan(cfg, find_explicit_keys(cfg))
        plan_checkpoint_settings(plan, read_checkpoint_metadata(cfg.load_from), test_settings=True)
        apply_plan(plan)


def _is_test_setting(key: str) -> bool:
    """Return whether the dotted `key` affects predictions, and the weights do not depend on it."""
    if key.startswith(TEST_PIPELINE_PATH):  # except the image loader
        return not f"{key}.".startswith(f"{TEST_PIPELINE_PATH}.0.")
    return key.startswith("model.") and bool(TEST_SETTING_KEYS & set(key.split(".")[1:3]))


def resolve_dataset_meta(checkpoint_dataset_meta: dict[str, Any], cfg: Config) -> dict[str, Any]:
    """Return the checkpoint's `dataset_meta`, or the config's if the former is incomplete."""
    is_sufficient = (
        "classes" in checkpoint_dataset_meta
        if get_task(cfg).has_classes
        else bool(checkpoint_dataset_meta)
    )
    return dict(
        checkpoint_dataset_meta
        if is_sufficient or not cfg.get("test_dataloader")
        else get_default_metainfo(cfg)
    )


def diff_model_configs(
    configured: dict[str, Any], trained: dict[str, Any]
) -> list[ConfigDifference]:
    """Return the differences between two configs' models that affect predictions."""
    return list(
        _diff_nodes(
            "model",
            embedded_config.extract_model_config(configured),
            embedded_config.extract_model_config(trained),
        )
    )


def _diff_nodes(path: str, configured: Any, trained: Any) -> Iterator[ConfigDifference]:
    if _is_equivalent(configured, trained) or _is_training_only(path):
        return
    if (
        isinstance(configured, dict)
        and isinstance(trained, dict)
        and _get_upstream_type_name(configured) == _get_upstream_type_name(trained)
    ):
        keys = sorted((configured.keys() | trained.keys()) - {"type", "_scope_"}, key=str)
        child_differences = [
            d for k in keys for d in _diff_nodes(f"{path}.{k}", configured.get(k), trained.get(k))
        ]
        # mmwin's heads accept the upstream arguments. Its Swin does not accept all of mmpretrain's.
        if (
            configured.get("type") == trained.get("type")
            or get_type_name(configured) in HEADS
            or not child_differences
        ):
            yield from child_differences
            return
    elif (
        _is_component_list(configured)
        and _is_component_list(trained)
        and len(configured) == len(trained)
    ):
        for index, pair in enumerate(zip(configured, trained, strict=True)):
            yield from _diff_nodes(f"{path}.{index}", *pair)
        return
    yield ConfigDifference(path, configured, trained)


def _is_component_list(value: Any) -> bool:
    """Return whether `value` is a list of component configs, such as a cascade's heads."""
    return isinstance(value, list) and bool(value) and all(isinstance(v, dict) for v in value)


def _get_upstream_type_name(node: dict[str, Any]) -> str:
    """Return the class name of `node`, or that of the upstream class that it optimizes."""
    return "FPN" if get_type_name(node) == "SegFPN" else get_type_name(node)


def _is_equivalent(configured: Any, trained: Any) -> bool:
    default_layers = [None, dict(type="mmwin.Conv2d")]
    return normalize_config(configured) == normalize_config(trained) or (
        configured in default_layers and trained in default_layers
    )


def _is_training_only(path: str) -> bool:
    key = path.rpartition(".")[2]
    is_loss = key.startswith("loss") and key != "loss_cls"  # It selects sigmoid or softmax.
    return is_loss or key in TRAINING_ONLY_KEYS or path == "model.data_preprocessor.size"


def _diff_test_pipelines(cfg: Config, trained: dict[str, Any]) -> Iterator[ConfigDifference]:
    """Yield the differences in the image loader and in the transforms after it."""
    if not cfg.get("test_dataloader") or not trained.get("test_dataloader"):
        return
    configured_pipeline, trained_pipeline = (
        embedded_config.remove_unused_keys(
            get_dataset_config(config["test_dataloader"])["pipeline"]
        )
        for config in (cfg.to_dict(), trained)
    )
    if normalize_config(configured_pipeline[0]) != normalize_config(trained_pipeline[0]):
        yield ConfigDifference(
            f"{TEST_PIPELINE_PATH}.0", configured_pipeline[0], trained_pipeline[0]
        )
    if _get_image_transforms(configured_pipeline) != _get_image_transforms(trained_pipeline):
        yield ConfigDifference(TEST_PIPELINE_PATH, configured_pipeline[1:], trained_pipeline[1:])


def _get_image_transforms(transforms: list[dict[str, Any]]) -> list[Any]:
    """Return the transforms between loading an image and packing it."""
    return normalize_config(embedded_config.remove_annotation_loaders(transforms)[1:-1])


def _apply_difference(cfg: Config, difference: ConfigDifference) -> None:
    path, configured, trained = difference
    if path == TEST_PIPELINE_PATH:
        for dataset in iter_dataset_configs(cfg.test_dataloader.dataset):
            image_loader, *other_transforms = dataset["pipeline"]
            annotation_loaders = [
                transform
                for transform in other_transforms
                if embedded_config.is_loading_transform(transform)
            ]
            index = next(
                (
                    i
                    for i, transform in enumerate(trained)
                    if embedded_config.is_loading_transform(transform)
                ),
                -1,
            )
            transforms = [
                transform
                for transform in trained
                if not embedded_config.is_loading_transform(transform)
            ]
            dataset["pipeline"] = [
                image_loader,
                *transforms[:index],
                *annotation_loaders,
                *transforms[index:],
            ]
        return
    if path.startswith(TEST_PIPELINE_PATH):  # A resumed run needs this loader in every pipeline.
        for dataset in iter_dicts(cfg):
            if (pipeline := dataset.get("pipeline")) and embedded_config.remove_unused_keys(
                pipeline[0]
            ) == configured:
                dataset["pipeline"] = [dict(trained), *pipeline[1:]]
        return
    if cfg.get("data_preprocessor"):  # The Runner merges it in the same way.
        cfg.model.setdefault("data_preprocessor", cfg.data_preprocessor)
    *parents, key = path.split(".")
    node: Any = cfg
    for name in parents:
        node = node[int(name) if isinstance(node, list) else name]
    if trained is None and isinstance(node, dict):
        del node[key]
    else:
        node[int(key) if isinstance(node, list) else key] = trained


def _is_overridden(difference: ConfigDifference, overrides: Mapping[str, Any]) -> bool:
    """Return whether `overrides` determine the differing value.

    A test-time setting, such as an NMS config or a pipeline, is overridden by any key inside it.
    """
    path = f"{difference.path}."
    is_indivisible = not difference.is_weight_dependent or path.startswith(TEST_PIPELINE_PATH)
    keys = (
        f"model.{key}." if key.startswith("data_preprocessor") else f"{key}." for key in overrides
    )
    return any(path.startswith(key) or (is_indivisible and key.startswith(path)) for key in keys)


def _format_value(value: Any) -> str:
    if _is_component_list(value):
        transforms = [
            transform
            for transform in value
            if not get_type_name(transform).startswith(("Load", "Pack"))
        ]
        return f"[{', '.join(map(_format_value, transforms))}]"
    if isinstance(value, dict) and "type" in value:
        arguments = {
            k: v
            for k, v in normalize_config(value).items()
            if k != "type" and not isinstance(v, dict)
        }
        return f"{value['type']}({', '.join(f'{k}={v!r}' for k, v in arguments.items())})"
    return "nothing" if value is None else repr(value)

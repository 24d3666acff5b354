"""Query and edit nested configs."""

from collections.abc import Iterator
from typing import Any

from mmengine import Config
from mmengine.registry import DATASETS


def iter_dicts(node: Any) -> Iterator[dict[str, Any]]:
    """Yield `node` and every dict inside it."""
    if isinstance(node, dict):
        yield node
    if isinstance(node, dict | Config):
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from iter_dicts(child)


def find_by_type(node: Any, *types: str) -> list[dict[str, Any]]:
    """Return the dicts in `node` whose `type` is one of `types`, ignoring the scope prefix."""
    return [child for child in iter_dicts(node) if get_type_name(child) in types]


def get_type_name(node: dict[str, Any]) -> str:
    """Return the `type` of `node` without its scope prefix."""
    component = node.get("type")
    return str(getattr(component, "__name__", component)).rpartition(".")[2]


def find_pipelines(node: Any) -> list[list[Any]]:
    """Return every list of transforms in `node`, including those nested in other transforms."""
    pipelines = [
        transforms
        for parent in [node, *iter_dicts(node)]
        for key, transforms in parent.items()
        if key.endswith(("pipeline", "transforms")) and isinstance(transforms, list)
    ]
    pipelines += [
        transforms
        for choices in pipelines
        for transforms in choices
        if isinstance(transforms, list)
    ]
    return list({id(transforms): transforms for transforms in pipelines}.values())


def remove_transforms(node: Any, *types: str) -> set[str]:
    """Remove the transforms of `types` from every pipeline, and return the removed type names."""
    removed: set[str] = set()

    def should_keep(transform: Any) -> bool:
        if isinstance(transform, list):
            return bool(transform)
        if get_type_name(transform) in types:
            removed.add(get_type_name(transform))
        return get_type_name(transform) not in types and transform.get("transforms") != []

    for transforms in reversed(find_pipelines(node)):
        transforms[:] = filter(should_keep, transforms)
    for transforms in find_pipelines(node):  # A RandomChoice may now have no alternatives left.
        transforms[:] = filter(should_keep, transforms)
    return removed


def iter_dataset_configs(dataset: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the dataset configs inside any wrappers, such as RepeatDataset or ConcatDataset."""
    children = dataset.get("datasets") or ([dataset["dataset"]] if "dataset" in dataset else [])
    for child in children:
        yield from iter_dataset_configs(child)
    if not children:
        yield dataset


def get_dataset_config(loader: dict[str, Any]) -> dict[str, Any]:
    """Return the first dataset config of the dataloader config `loader`, without wrappers."""
    return next(iter_dataset_configs(loader["dataset"]))


def replace_dataset(loader: dict[str, Any], **dataset: Any) -> None:
    """Replace the dataset of `loader` with `dataset`, keeping its pipeline and wrappers.

    Concatenated datasets become one per distinct pipeline, or a single one in test mode.
    """

    def replace(old: dict[str, Any]) -> dict[str, Any]:
        if "dataset" in old:
            return dict(old, dataset=replace(old["dataset"]))
        if not old.get("datasets"):
            return dict(dataset, pipeline=old["pipeline"])
        parts = list({repr(part): part for part in map(replace, old["datasets"])}.values())
        return parts[0] if len(parts) == 1 or dataset["test_mode"] else dict(old, datasets=parts)

    loader["dataset"] = replace(loader["dataset"])


def get_default_metainfo(cfg: Config) -> dict[str, Any]:
    """Return the metainfo of the config's test dataset, without reading its files."""
    dataset = get_dataset_config(cfg.test_dataloader)
    with DATASETS.switch_scope_and_registry(cfg.default_scope) as registry:
        defaults = getattr(registry.get(dataset["type"]), "METAINFO", {})
    return {**defaults, **(dataset.get("metainfo") or {})}


def set_class_count(cfg: Config, count: int) -> None:
    """Set the number of classes to `count` in every head, loss and data preprocessor."""
    for node in iter_dicts([cfg.model, cfg.get("data_preprocessor")]):
        if "num_things_classes" in node:  # MaskFormer's heads
            node.update(num_things_classes=count, num_stuff_classes=0)
        if "num_classes" in node:
            node["num_classes"] = count
        # In a query-based head, the last class weight is for "no object".
        if isinstance(weights := node.get("loss_cls", {}).get("class_weight"), list):
            node["loss_cls"]["class_weight"] = [weights[0]] * count + weights[-1:]


def get_by_path(cfg: Any, key: str) -> Any:
    """Return the normalized value of a dotted `key` such as `train_cfg.max_iters`, or None."""
    for name in key.split("."):
        cfg = cfg.get(name) if isinstance(cfg, dict | Config) else None
    return normalize_config(cfg)


def normalize_config(node: Any) -> Any:
    """Return a copy of `node` for comparison: without `_scope_`, and with tuples as lists."""
    if isinstance(node, dict):
        return {key: normalize_config(value) for key, value in node.items() if key != "_scope_"}
    return [normalize_config(item) for item in node] if isinstance(node, list | tuple) else node


def add_custom_hook(cfg: Config, type_name: str) -> None:
    """Append a hook to `cfg.custom_hooks`, unless it has one of `type_name`."""
    hooks = cfg.get("custom_hooks") or []
    if all(hook["type"] != type_name for hook in hooks):
        cfg.custom_hooks = [*hooks, dict(type=type_name)]

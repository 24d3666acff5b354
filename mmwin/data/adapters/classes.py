"""Select a run's classes, and make every per-class setting follow its class."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmengine import Config
from mmengine.fileio import list_from_file

from mmwin.config.changes import ConfigPlan, Priority
from mmwin.config.explicit_keys import Source
from mmwin.config.key_paths import MISSING, KeyPath, format_key, get_value, iter_nodes
from mmwin.config.utils import get_default_metainfo, set_class_count
from mmwin.data.inspection.directory import normalize_unicode
from mmwin.data.inspection.summary import DatasetSummary
from mmwin.errors import MmwinError, format_items

DATALOADER_KEYS = ("train_dataloader", "val_dataloader", "test_dataloader")
#: The arguments of a loss that have one item per class.
CLASS_WEIGHT_KEYS = ("class_weight", "pos_weight")
#: The key in `metainfo` of the dataset's classes that the model was deliberately not trained on.
EXCLUDED_CLASSES_KEY = "excluded_classes"


class ClassRequest(NamedTuple):
    """What the user's config says about the classes."""

    #: The explicit `metainfo.classes`, which may be empty.
    names: list[str]
    #: The key and the origin of `names`, for messages.
    description: str = ""
    #: Whether a name that the dataset lacks is an error, rather than a class of another dataset.
    is_binding: bool = False
    #: Whether `names` may select a subset of the dataset's classes.
    may_select: bool = True
    #: The explicit values of `num_classes`.
    counts: Collection[int] = ()


def read_class_request(plan: ConfigPlan, is_configured_dataset: bool) -> ClassRequest:
    """Return the explicit classes. Raise if the dataloaders of one source disagree on them.

    `is_configured_dataset` is whether the config's own paths lead to the dataset in use.
    """
    explicit_keys = plan.explicit_keys
    counts = [
        get_value(plan.draft, path)
        for path in explicit_keys.find("model")
        if path[-1] == "num_classes"
    ]
    lists = {
        path: names
        for path, names in _iter_class_lists(plan.draft)
        if explicit_keys.get_source(path)
    }
    if not lists:
        return ClassRequest([], counts=counts)
    source = max(filter(None, map(explicit_keys.get_source, lists)))
    first_path, *other_paths = [path for path in lists if explicit_keys.get_source(path) is source]
    names = lists[first_path]
    description = f"{format_key(first_path)} in {plan.describe_source(first_path)}"
    for path in other_paths:
        if lists[path] != names:
            raise MmwinError(
                f"{description} differs from {format_key(path)}. A model has one list of "
                "classes, so make them equal."
            )
    if len(set(names)) < len(names):
        raise MmwinError(f"{description} names a class twice: {format_items(names, 8)}.")
    is_binding = source is Source.OPTION or not plan.replaces_dataset
    # The classes in a config that a run has saved were read from that run's dataset.
    may_select = is_binding or is_configured_dataset or not plan.is_resolved
    return ClassRequest(names, description, is_binding, may_select, counts)


def _iter_class_lists(values: Any) -> Iterator[tuple[KeyPath, list[str]]]:
    for key in DATALOADER_KEYS:
        for path, node in iter_nodes(get_value(values, (key,)), (key,)):
            if path[-1] == "classes" and "pipeline" not in path and node:
                if isinstance(node, str):  # MMEngine reads a file with one name per line.
                    node = list_from_file(node) if Path(node).is_file() else [node]
                yield path, [normalize_unicode(str(name)) for name in node]


def select_classes(
    summary: DatasetSummary, request: ClassRequest, dataset_classes: Sequence[str]
) -> list[str] | None:
    """Return the requested classes, or None if the dataset or the checkpoint determines them.

    Sets `summary.declared_classes` and `summary.excluded_classes`. The caller removes the labels of
    the latter.
    """
    summary.declared_classes = list(dataset_classes)
    if summary.trained_meta is not None:
        trained_classes = [normalize_unicode(name) for name in summary.trained_meta["classes"]]
        if request.is_binding and request.names != trained_classes:
            raise MmwinError(
                f"{request.description} has {format_items(request.names, 8)}, but the model "
                f"predicts {format_items(trained_classes, 8)}. Change or remove that setting."
            )
        summary.excluded_classes = list(summary.trained_meta.get(EXCLUDED_CLASSES_KEY, ()))
        return None
    unknown_classes = [name for name in request.names if name not in dataset_classes]
    if unknown_classes and request.is_binding:
        raise MmwinError(
            f"{request.description} has {format_items(unknown_classes, 8)}, but the classes of "
            f"{summary.directory.root} are {format_items(dataset_classes, 8)}. Classes are "
            "matched by name. Change or remove that setting."
        )
    used_classes = summary.get_class_names()
    excluded_classes = [
        name for name in dataset_classes if name in used_classes and name not in request.names
    ]
    if not request.names or unknown_classes or (excluded_classes and not request.may_select):
        return None
    if excluded_classes:
        summary.excluded_classes = excluded_classes
        summary.notes.append(
            f"Excluded, as they are not in metainfo.classes: {format_items(excluded_classes, 8)}."
        )
    return request.names


def plan_class_settings(plan: ConfigPlan, summary: DatasetSummary) -> None:
    """Set the class count and the per-class weights and colors for `summary.classes`."""
    cfg, classes = plan.draft, summary.classes
    _read_explicit_palette(plan, summary)
    nodes = [
        item
        for key in ("model", "data_preprocessor")
        for item in iter_nodes(get_value(cfg, (key,)), (key,))
    ]
    weights_by_path = {
        path: list(node)
        for path, node in nodes
        if path[-1] in CLASS_WEIGHT_KEYS and isinstance(node, list | tuple)
    }
    reason = f"there are {len(classes)} classes: {format_items(classes)}"
    priority = Priority.DATA if summary.is_training else Priority.OPTION
    set_class_count(cfg, len(classes))
    for path, weights in weights_by_path.items():
        loss = get_value(cfg, path[:-1])
        # A softmax classifier of boxes or queries has a last weight for the background.
        count = len(weights) - (path[-2] == "loss_cls" and not loss.get("use_sigmoid"))
        names = _find_written_classes(plan, summary, path, count)
        weight_by_name = dict(zip(names, weights, strict=False))
        if weight_by_name.keys() >= set(classes):
            loss[path[-1]] = [weight_by_name[name] for name in classes] + weights[count:]
            plan.record("each weight follows its class", Priority.STRUCTURAL, key=path)
        elif count == len(classes):
            plan.revert(path)
        else:
            default = weights[0] if len(set(weights[:count])) == 1 else 1.0
            loss[path[-1]] = [weight_by_name.get(n, default) for n in classes] + weights[count:]
    for path, count in nodes:
        if path[-1] == "num_classes" and _counts_other_classes(plan, path, count):
            plan.record(reason, Priority.DERIVED, key=path)
    plan.record(reason, priority)


def _read_explicit_palette(plan: ConfigPlan, summary: DatasetSummary) -> None:
    for path in [path for key in DATALOADER_KEYS[::-1] for path in plan.explicit_keys.find(key)]:
        palette = get_value(plan.draft, path)
        if path[-2:] == ("metainfo", "palette") and isinstance(palette, list | tuple):
            names = _find_written_classes(plan, summary, path, len(palette))
            if not names and len(palette) == len(summary.classes):
                names = summary.classes
            if set(names) >= set(summary.classes):
                summary.palette = [tuple(palette[names.index(name)]) for name in summary.classes]
            elif not plan.replaces_dataset:
                raise MmwinError(
                    f"{format_key(path)} in {plan.describe_source(path)} has {len(palette)} "
                    f"colors, but there are {len(summary.classes)} classes. Change or remove it."
                )


def _find_written_classes(
    plan: ConfigPlan, summary: DatasetSummary, path: KeyPath, count: int
) -> list[str]:
    """Return the `count` classes for which the list at `path` was written, or [] if unknown."""
    candidates = _get_file_class_lists(plan, path)
    if count != len(summary.classes) or path not in plan.explicit_keys:
        candidates += [_get_default_classes(plan.cfg)]
    if count != len(summary.classes):
        candidates += [summary.declared_classes]
    return next((names for names in candidates if len(names) == count), [])


def _counts_other_classes(plan: ConfigPlan, path: KeyPath, count: int) -> bool:
    """Return whether the explicit `num_classes` at `path` counts a list that has been replaced."""
    if plan.explicit_keys.get_source(path) is not Source.FILE:
        return False
    candidates = _get_file_class_lists(plan, path)
    # A file that defines a whole head must give it a count, which is its own dataset's.
    if not candidates and (*path[:-1], "type") in plan.explicit_keys:
        candidates = [_get_default_classes(plan.cfg)]
    return count in map(len, candidates)


def _get_file_class_lists(plan: ConfigPlan, path: KeyPath) -> list[list[str]]:
    """Return the class lists of the user's file that sets `path`, if one does."""
    is_from_file = plan.explicit_keys.get_source(path) is Source.FILE
    file = plan.explicit_keys.find_defining_file(path) if is_from_file else None
    return [names for _, names in _iter_class_lists(file.values if file else MISSING)]


def _get_default_classes(cfg: Config) -> list[str]:
    return list(get_default_metainfo(cfg).get("classes") or [])

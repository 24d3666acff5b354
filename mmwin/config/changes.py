"""Plan changes to a config, decide each against the explicit keys, and apply them."""

import copy
import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from mmengine import Config, ConfigDict

from mmwin.config.explicit_keys import ExplicitKeys, Source, is_same_value
from mmwin.config.key_paths import (
    DIRECTIVE_KEYS,
    MISSING,
    KeyPath,
    copy_tree,
    format_key,
    get_children,
    get_root,
    get_value,
    parse_key,
    set_value,
)
from mmwin.config.utils import get_type_name
from mmwin.errors import MmwinError, escape_control_characters
from mmwin.utils.distributed import print_on_main_process

MAX_VALUE_LENGTH = 70  # in characters of the log


class Priority(Enum):
    """What happens when a change would replace the value of an explicit key."""

    #: The explicit value is kept.
    DEFAULT = auto()
    #: A consequence of an option. It replaces the config's value, but one in `cfg_options` is kept.
    DERIVED = auto()
    #: An option. It replaces the config's value, and one in `cfg_options` is an error.
    OPTION = auto()
    #: The data requires it, so an explicit value is an error.
    DATA = auto()
    #: It only expresses the same setting in another form, so it always applies.
    STRUCTURAL = auto()


class ConfigChange(NamedTuple):
    """A planned change to one key. A value is `MISSING` if the key does not exist."""

    path: KeyPath
    old_value: Any
    new_value: Any
    reason: str
    #: Whether the change concerns a value that the user has set.
    is_explicit: bool = False
    #: Whether `old_value` is kept for that reason.
    is_rejected: bool = False

    def __str__(self) -> str:
        old, new = format_value(self.old_value), format_value(self.new_value)
        if self.is_rejected:
            return f"{format_key(self.path)}: kept your {old}, not {new} ({self.reason})"
        return (
            f"{format_key(self.path)}: {'your ' * self.is_explicit}{old} -> {new} ({self.reason})"
        )


class ConfigPlan:
    """The changes that a run needs, in order. Planning edits `draft`, and never the config.

    Each step edits `draft` and then calls `record`, which lists the edits and undoes those that an
    explicit key overrules. A later step therefore sees the values that the run will have.

    Attributes:
        cfg: The config that the changes are for.
        draft: A copy of `cfg` with the accepted changes.
        explicit_keys: The keys that the user has set.
        changes: The changes so far.
        messages: The lines that summarize the run's settings.
        is_resolved: Whether the config is the result of an earlier resolution, so that its
            schedule and its classes were computed for another run.
        replaces_dataset: Whether the config names a dataset that `data` replaces. Its settings
            then describe that dataset, so they cannot contradict the new one.
        resumed_schedulers: The `param_scheduler` of the run that is resumed, if any.
    """

    def __init__(self, cfg: Config, explicit_keys: ExplicitKeys) -> None:
        self.cfg, self.explicit_keys = cfg, explicit_keys
        self.changes: list[ConfigChange] = []
        self.messages: list[str] = []
        self.is_resolved = "fitted_iterations" in cfg
        self.replaces_dataset = False
        self.resumed_schedulers: Any = None
        self._recorded = copy_tree(cfg)
        self.draft = copy.copy(cfg)
        object.__setattr__(self.draft, "_cfg_dict", ConfigDict(copy_tree(cfg)))

    def record(
        self,
        reason: str,
        priority: Priority = Priority.DEFAULT,
        *,
        key: str | KeyPath = (),
        is_atomic: bool = False,
    ) -> bool:
        """Record the pending edits of `draft`, and return whether all of them were accepted.

        Args:
            reason: Why the values change, as a phrase.
            priority: The rule for explicit keys.
            key: Record only the edits inside this key. The others remain pending.
            is_atomic: Whether to reject all the edits if one is rejected.

        Raises:
            MmwinError: If an explicit key contradicts an edit that `priority` makes mandatory.
        """
        path = parse_key(key)
        edits = _diff_trees(get_value(self._recorded, path), get_value(self.draft, path), path)
        changes = [self._decide(ConfigChange(*edit, reason), priority) for edit in edits]
        is_accepted = not any(change.is_rejected for change in changes)
        for change in changes:
            if change.is_rejected or (is_atomic and not is_accepted):
                set_value(self.draft, change.path, copy_tree(change.old_value))
            else:
                set_value(self._recorded, change.path, copy_tree(change.new_value))
                if change.is_explicit and isinstance(change.new_value, list):
                    # Its items may have moved, so the list is explicit as a whole.
                    self.explicit_keys.sources.setdefault(change.path, Source.FILE)
        is_discarded = is_atomic and not is_accepted
        self.changes += [change for change in changes if change.is_rejected or not is_discarded]
        return is_accepted

    def revert(self, key: str | KeyPath) -> None:
        """Undo the pending edits inside `key`."""
        path = parse_key(key)
        old_value = get_value(self._recorded, path)
        if not is_same_value(old_value, get_value(self.draft, path)):
            set_value(self.draft, path, copy_tree(old_value))

    def get_recorded_value(self, key: str | KeyPath) -> Any:
        """Return the value of `key` without the pending edits, or `MISSING`."""
        return get_value(self._recorded, parse_key(key))

    def describe_source(self, key: str | KeyPath) -> str:
        """Return a phrase that names where the explicit `key` was set."""
        source = self.explicit_keys.get_source(key)
        if source is Source.OPTION:
            return "`cfg_options`"
        file = self.explicit_keys.find_defining_file(key) if source is Source.FILE else None
        return file.filename if file else "the config"

    def _decide(self, change: ConfigChange, priority: Priority) -> ConfigChange:
        sources = {
            path: self.explicit_keys.sources[path]
            for path in self.explicit_keys.find(change.path)
            if not is_same_value(
                get_value(change.old_value, path[len(change.path) :]),
                get_value(change.new_value, path[len(change.path) :]),
            )
        }
        if not sources:
            return change
        if priority is not Priority.DEFAULT and _is_insertion(change):
            return change._replace(is_explicit=True)
        path = max(sources, key=sources.__getitem__)
        is_option = sources[path] is Source.OPTION
        if priority is Priority.DEFAULT or (priority is Priority.DERIVED and is_option):
            return change._replace(is_explicit=True, is_rejected=True)
        is_binding = is_option or (priority is Priority.DATA and not self.replaces_dataset)
        if priority in (Priority.OPTION, Priority.DATA) and is_binding:
            raise self._create_conflict_error(change, path)
        return change._replace(is_explicit=True)

    def _create_conflict_error(self, change: ConfigChange, explicit_path: KeyPath) -> MmwinError:
        path = explicit_path
        if len(path) < len(change.path) or isinstance(change.new_value, list):
            path = change.path
        old, new = (get_value(value, path[len(change.path) :]) for value in change[1:3])
        requirement = "cannot be set" if new is MISSING else f"must be {format_value(new)}"
        return MmwinError(
            f"{format_key(path)} is {format_value(old)} in {self.describe_source(path)}, but "
            f"{requirement} ({change.reason}). Change or remove that setting."
        )


def apply_config_changes(cfg: Config, changes: Sequence[ConfigChange]) -> None:
    """Write the accepted `changes` into `cfg`, and print each change."""
    for change in changes:
        if not change.is_rejected:
            set_value(cfg, change.path, copy_tree(change.new_value), copy_parents=True)
    if lines := [f"  {escape_control_characters(str(c))}" for c in _select_printed(changes)]:
        print_on_main_process("Config changes:", *lines, "")


def _select_printed(changes: Sequence[ConfigChange]) -> Iterator[ConfigChange]:
    """Omit directives, and variables such as `train_pipeline` that repeat a dataloader's change."""
    in_dataloaders = {repr(change[1:4]) for change in changes if "pipeline" in change.path}
    for change in changes:
        is_variable = not change.path[0].endswith("_dataloader") and change.path[0] != "model"
        if change.path[-1] not in DIRECTIVE_KEYS and not (
            is_variable and repr(change[1:4]) in in_dataloaders
        ):
            yield change


def apply_plan(plan: ConfigPlan) -> Config:
    """Apply `plan` to its config, print its messages, and return the config."""
    apply_config_changes(plan.cfg, plan.changes)
    print_on_main_process(*plan.messages)
    return plan.cfg


def format_value(value: Any) -> str:
    """Return a short form of a config value, without the query strings of its URLs."""
    if value is MISSING:
        return MISSING.value
    text = re.sub(r"(://[^\s'\"?]*)\?[^\s'\"]*", r"\1", _format_node(value))
    if len(text) <= MAX_VALUE_LENGTH:
        return text
    return f"{text[: MAX_VALUE_LENGTH // 2]}...{text[-MAX_VALUE_LENGTH // 2 :]}"


def _format_node(node: Any) -> str:
    children = get_children(node)
    if isinstance(node, dict):
        arguments = [f"{key}={_format_node(v)}" for key, v in children.items() if key != "type"]
        return f"{node.get('type', 'dict')}({', '.join(arguments)})"
    return f"[{', '.join(map(_format_node, node))}]" if children else repr(node)


def _is_insertion(change: ConfigChange) -> bool:
    """Return whether `change` only adds components to a list, so that it replaces no value."""
    if not (get_children(change.old_value) and isinstance(change.old_value, list)):
        return False
    new_items: Iterator[Any] = iter(change.new_value if isinstance(change.new_value, list) else ())
    return all(any(is_same_value(old, new) for new in new_items) for old in change.old_value)


def _diff_trees(old: Any, new: Any, path: KeyPath) -> Iterator[tuple[KeyPath, Any, Any]]:
    """Yield the smallest differing values. A component of another type differs as a whole."""
    new = get_root(new)
    if isinstance(old, dict) and isinstance(new, dict):
        if not (path and "type" in old) or get_type_name(old) == get_type_name(new):
            for key in {**old, **dict.fromkeys(new)}:
                old_child, new_child = old.get(key, MISSING), dict.get(new, key, MISSING)
                if old_child is not new_child:
                    yield from _diff_trees(old_child, new_child, (*path, key))
            return
    elif isinstance(new, list) and get_children(old).keys() == set(range(len(new))) and new:
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _diff_trees(*pair, (*path, index))
        return
    if not is_same_value(old, new):
        yield path, copy_tree(old), copy_tree(new)

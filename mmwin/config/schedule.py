"""Adapt a recipe's batch size, length and learning rate to a dataset and a process count.

An explicit value is kept, unless it counts epochs or iterations of a run with another length.
"""

import math
from contextlib import suppress

from mmengine.registry import DATASETS, DefaultScope

from mmwin.config import ema, schedule_scaling
from mmwin.config.batch_memory import select_process_batch_size
from mmwin.config.batch_norm import check_batch_size, find_global_pooling_heads
from mmwin.config.changes import ConfigPlan, Priority
from mmwin.config.explicit_keys import Source, is_same_value
from mmwin.config.key_paths import parse_key
from mmwin.config.learning_rate import plan_learning_rate
from mmwin.config.utils import find_by_type, get_by_path
from mmwin.errors import InvalidArgumentError, MmwinError
from mmwin.utils.distributed import get_process_count

BATCH_SIZE_KEY = "train_dataloader.batch_size"
#: The upper limit of the training length on a custom dataset, unless the length is explicit.
MAX_EPOCHS = 128
#: The largest coefficient of the initial weights in the final EMA, at the config's own length.
MAX_INITIAL_WEIGHT_FRACTION = 0.01


def plan_schedule(
    plan: ConfigPlan, image_count: int | None, epochs: int | None, batch_size: int | None
) -> None:
    """Plan the batch size, training length, learning rate and EMA, with a message for each.

    Args:
        plan: The plan to add to.
        image_count: The number of training samples, or None to use the config's dataset.
        epochs: The number of passes over the data, or None for the default length.
        batch_size: The batch size per process, or None for the default.
    """
    for name, value in (("epochs", epochs), ("batch_size", batch_size)):
        if value is not None and value < 1:
            raise InvalidArgumentError(f"`{name}` must be at least 1, got {value}.")
    planner = _SchedulePlanner(plan, image_count)
    if epochs and plan.explicit_keys.get_source(planner.length_path) is Source.OPTION:
        raise InvalidArgumentError(
            f"`epochs` and {planner.length_path} both set the length. Pass one of them."
        )
    batch_line = planner.plan_batch_size(batch_size)
    length_line = planner.plan_length(epochs)
    check_batch_size(plan.draft, planner.process_count)
    ema_lines = planner.plan_ema()
    is_batch_planned = bool(image_count or planner.keeps_recipe_batch_size)
    lr_line = plan_learning_rate(
        plan, planner.effective_batch_size, planner.fine_tuning, is_batch_planned=is_batch_planned
    )
    plan.messages += [*filter(None, (length_line, batch_line, lr_line)), *ema_lines]


class _SchedulePlanner:
    """Plans the batch size, the length and the EMA, in that order."""

    def __init__(self, plan: ConfigPlan, image_count: int | None) -> None:
        cfg = self.cfg = plan.draft
        self.plan, self.explicit_keys, self.image_count = plan, plan.explicit_keys, image_count
        self.dataloader = cfg.train_dataloader
        self.process_count = get_process_count(cfg.get("launcher"))
        self.length_path = f"train_cfg.{schedule_scaling.get_length_key(cfg)}"
        self.configured_length = get_by_path(cfg, self.length_path)
        self.fine_tuning = cfg.pop("fine_tuning", None) if image_count else None
        plan.record("the fine-tuning defaults apply once", Priority.STRUCTURAL)
        #: The priority of a default. A resolved config's values were computed for another run.
        self.default_priority = Priority.DERIVED if plan.is_resolved else Priority.DEFAULT
        scaling = cfg.get("auto_scale_lr") or {}
        self.base_batch_size: int = scaling.get("base_batch_size") or 0
        self.keeps_recipe_batch_size = bool(
            self.base_batch_size
            and not (image_count or scaling.get("enable"))
            and "optimizer" in cfg.optim_wrapper
            and "accumulative_counts" not in cfg.optim_wrapper
        )
        self.iteration_scale = 1.0  # iterations of this run per iteration of the recipe
        self.has_recipe_hooks = self.is_inherited_default("custom_hooks")
        self.has_recipe_accumulation = self.is_inherited_default(
            "optim_wrapper.accumulative_counts"
        )
        self.previous_iteration_count = cfg.get("fitted_iterations")
        self.epoch_length = 0  # in iterations, once the data has been counted

    @property
    def batch_reason(self) -> str:
        return f"to keep the recipe's batch of {self.base_batch_size}"

    @property
    def accumulation_count(self) -> int:
        return self.cfg.optim_wrapper.get("accumulative_counts", 1)

    @property
    def effective_batch_size(self) -> int:
        """The number of images per optimizer step."""
        return self.process_batch_size * self.process_count * self.accumulation_count

    @property
    def process_batch_size(self) -> int:
        """The number of images per iteration in one process, which an epoch may limit."""
        batch_size = self.dataloader.get("batch_size", 1)
        if self.image_count and self.length_path.endswith("epochs"):
            return min(batch_size, math.ceil(self._count_samples() / self.process_count))
        return batch_size

    def is_inherited_default(self, key: str) -> bool:
        """Return whether `key` has a value, which the user has not set."""
        return get_by_path(self.cfg, key) is not None and key not in self.explicit_keys

    def plan_batch_size(self, batch_size: int | None) -> str:
        process_batch_size = batch_size or self.dataloader.get("batch_size", 1)
        is_default = not batch_size and self.is_inherited_default(BATCH_SIZE_KEY)
        if is_default and self.fine_tuning:
            process_batch_size = self.fine_tuning.batch_size
        elif is_default and self.keeps_recipe_batch_size:
            target_size = max(1, self.base_batch_size // self.process_count)
            process_batch_size = select_process_batch_size(
                self.cfg, process_batch_size, target_size
            )
        self.dataloader.batch_size = process_batch_size
        if batch_size:
            self.plan.record(f"--batch-size {batch_size}", Priority.OPTION)
        else:
            self.plan.record("the fine-tuning default" if self.fine_tuning else self.batch_reason)
        if self.image_count and self.length_path.endswith("epochs"):
            max_size = math.ceil(self.image_count / self.process_count)
            # With `drop_last`, a batch that is larger than the epoch would leave no iteration.
            is_empty = (
                self.dataloader.get("drop_last") and self.process_batch_size < process_batch_size
            )
            if is_empty or BATCH_SIZE_KEY not in self.explicit_keys or batch_size:
                self.dataloader.batch_size = min(process_batch_size, max_size)
            self.plan.record(
                f"there are {self.image_count} training images",
                Priority.STRUCTURAL if batch_size else Priority.DATA,
            )
        if self.keeps_recipe_batch_size:
            self.iteration_scale = self.base_batch_size / (process_batch_size * self.process_count)
            if (accumulation_count := round(self.iteration_scale)) > 1:
                self.cfg.optim_wrapper.accumulative_counts = accumulation_count
        self.plan.record(self.batch_reason)
        self._scale_ema_to_batch_size()
        self.plan.record("an EMA is updated once per optimizer step", Priority.DERIVED)
        return (
            f"Batch: {self.effective_batch_size} ({self.process_batch_size} per process, "
            f"processes: {self.process_count}, accumulated: {self.accumulation_count})."
        )

    def plan_length(self, epochs: int | None) -> str | None:
        cfg, by_epoch = self.cfg, self.length_path.endswith("epochs")
        new_length, old_length = get_by_path(cfg, self.length_path), self._get_scheduler_length()
        old_lengths = {
            key: self._get_explicit_length(key) or old_length
            for key in schedule_scaling.LENGTH_DEPENDENT_KEYS
        }
        old_lengths["param_scheduler"] = old_length
        has_explicit_counts = any(
            path[-1] in schedule_scaling.SCHEDULER_COUNT_KEYS
            for path in self.explicit_keys.find("param_scheduler")
        )
        # Explicit milestones were written for the recipe's length, so the data does not change it.
        is_default_length = not (
            epochs or (has_explicit_counts and self.image_count)
        ) and self.is_inherited_default(self.length_path)
        is_default_schedule = self.is_inherited_default("param_scheduler")
        if by_epoch and self.iteration_scale != 1:
            schedule_scaling.scale_iteration_counts(cfg, self.iteration_scale)
            self.plan.record(self.batch_reason, Priority.DERIVED)
        elif not by_epoch and (
            is_default_length
            or (
                new_length == old_length
                and self.plan.is_resolved
                and self.explicit_keys.get_source(self.length_path) is not Source.OPTION
            )
        ):
            new_length = round(new_length * self.iteration_scale)
        is_stretched = not by_epoch and is_default_length and self.iteration_scale != 1
        # The schedule of a resolved config counts iterations, which depend on the batch.
        needs_epoch_length = by_epoch and (new_length != old_length or "fitted_iterations" in cfg)
        if not (self.image_count or epochs or needs_epoch_length):  # The data need not be read.
            if new_length == old_length:
                return None
            iteration_count = schedule_scaling.set_training_length(
                cfg, old_lengths, new_length, epoch_length=1
            )
            self._record_length(self.batch_reason, epochs, iteration_count, is_stretched)
            return f"Length: {iteration_count:,} iterations."

        repeat_count = 1
        if epochs:
            for wrapper in find_by_type(self.dataloader, "RepeatDataset"):
                repeat_count *= wrapper["times"]
                wrapper["times"] = 1
            self.plan.record(f"--epochs {epochs} counts passes over the data", Priority.OPTION)
        sample_count = self._count_samples()
        epoch_length = self.epoch_length = self._compute_epoch_length(sample_count)
        requested_epochs, reason = epochs, f"at most {MAX_EPOCHS} epochs"
        if is_default_length and self.fine_tuning:
            reason = "the fine-tuning default"
            required_epochs = math.ceil(self.fine_tuning.images_seen / sample_count)
            epochs = max(self.fine_tuning.min_epochs, min(required_epochs, MAX_EPOCHS))
        elif is_default_length and not by_epoch:
            new_length = min(new_length, MAX_EPOCHS * epoch_length)
        if epochs:
            new_length = epochs if by_epoch else epochs * epoch_length
        iteration_count = schedule_scaling.set_training_length(
            cfg, old_lengths, new_length, epoch_length, repeat_count
        )
        if is_default_schedule and self.fine_tuning:
            cfg.param_scheduler = schedule_scaling.build_warmup_cosine_schedulers(
                iteration_count, self.accumulation_count
            )
            self.plan.record("the fine-tuning default", key="param_scheduler")
        self._record_length(reason, requested_epochs, iteration_count, is_stretched)
        return (
            f"Length: {iteration_count:,} iterations "
            f"(epochs: {iteration_count / epoch_length:.4g}, of {epoch_length:,} each)."
        )

    def _record_length(
        self, reason: str, epochs: int | None, iteration_count: int, is_stretched: bool
    ) -> None:
        """Record the new length, and the settings that `set_training_length` has scaled to it.

        Args:
            reason: Why the length changes, unless `epochs` is given.
            epochs: The length that the user has requested, if any.
            iteration_count: The new number of iterations.
            is_stretched: Whether accumulation changes the unit in which iterations are counted.
        """
        plan, old_length = self.plan, self.plan.get_recorded_value(self.length_path)
        if epochs:
            plan.record(f"--epochs {epochs}", Priority.OPTION, key=self.length_path)
        else:
            plan.record(reason, self.default_priority, key=self.length_path)
        length = get_by_path(self.cfg, self.length_path)
        if (length, iteration_count) == (old_length, self.previous_iteration_count) and (
            self._get_scheduler_length() == length
        ):
            plan.revert("param_scheduler")
        reason = f"scaled to the run's {iteration_count:,} iterations"
        for key in ("param_scheduler", *schedule_scaling.LENGTH_DEPENDENT_KEYS):
            file = self.explicit_keys.find_defining_file(key)
            has_own_length = file and parse_key(self.length_path) in file.assigned_paths
            is_for_other_length = (has_own_length and self._get_explicit_length(key) != length) or (
                (epochs or is_stretched) and key not in schedule_scaling.INTERVAL_KEYS
            )
            priority = Priority.DERIVED if is_for_other_length else self.default_priority
            if key == "param_scheduler":
                self._record_schedulers(reason, priority)
            else:
                plan.record(reason, priority, key=key)
        plan.record("it allows the saved config to be scaled again", Priority.STRUCTURAL)
        schedule_scaling.limit_logging_interval(self.cfg, iteration_count)
        plan.record("the run is short")

    def _record_schedulers(self, reason: str, priority: Priority) -> None:
        """Record each scheduler as a whole, because its counts and its unit belong together."""
        plan, key = self.plan, "param_scheduler"
        old, new = plan.get_recorded_value(key), self.cfg.get(key)
        if is_same_value(new, plan.resumed_schedulers):
            plan.record("the resumed run counts it in iterations", Priority.STRUCTURAL, key=key)
            return
        is_aligned = isinstance(old, list) and len(old) == len(new)
        for path in [(key, index) for index in range(len(old))] if is_aligned else [(key,)]:
            explicit_paths = self.explicit_keys.find(path)
            if priority is Priority.DEFAULT and any(p[-1] == "type" for p in explicit_paths):
                plan.revert(path)
            plan.record(reason, priority, key=path, is_atomic=True)

    def plan_ema(self) -> list[str]:
        """Limit the span of each EMA unless its momentum is explicit. Return summary lines."""
        if not (hooks := ema.find_ema_hooks(self.cfg)):
            return []
        iteration_count = get_by_path(self.cfg, self.length_path)
        if self.length_path.endswith("epochs"):
            with suppress(MmwinError):  # The training loop reports unreadable data.
                self.epoch_length = self.epoch_length or self._compute_epoch_length(
                    self._count_samples()
                )
            if not (iteration_count := iteration_count * self.epoch_length):
                return []
        is_rescaled = self.cfg.get("fitted_iterations") != self.previous_iteration_count
        for hook in hooks:
            initial_fraction = ema.compute_initial_weight_fraction(
                hook, iteration_count, self.epoch_length
            )
            is_default = self.has_recipe_hooks or "momentum" not in hook
            if is_rescaled or (is_default and initial_fraction > MAX_INITIAL_WEIGHT_FRACTION):
                ema.limit_span(hook, iteration_count, self.epoch_length)
        self.plan.record("the run is too short for the recipe's average", self.default_priority)
        lines = []
        for hook in ema.find_ema_hooks(self.cfg):
            momentum, interval = hook.get("momentum", ema.DEFAULT_MOMENTUM), hook.get("interval", 1)
            line = f"EMA: momentum {momentum:.3g}, interval {interval}."
            initial_fraction = ema.compute_initial_weight_fraction(
                hook, iteration_count, self.epoch_length
            )
            if initial_fraction > MAX_INITIAL_WEIGHT_FRACTION:
                line += (
                    f" With that momentum, {initial_fraction:.0%} of the result "
                    "is its initial weights."
                )
            lines.append(line)
        return lines

    def _scale_ema_to_batch_size(self) -> None:
        """Update each EMA once per optimizer step, at the config's decay per sample."""
        accumulation_count = self.accumulation_count
        if self.has_recipe_hooks and self.has_recipe_accumulation:
            return  # The recipe's hooks were written for its own accumulation.
        for hook in find_by_type(self.cfg.get("custom_hooks"), "EMAHook", "MeanTeacherHook"):
            if accumulation_count > 1 and (
                self.keeps_recipe_batch_size or self.has_recipe_hooks or "interval" not in hook
            ):
                ema.scale_to_accumulation(hook, accumulation_count)
        if (
            self.keeps_recipe_batch_size
            and self.has_recipe_hooks
            and self.effective_batch_size != self.base_batch_size
        ):
            for hook in ema.find_ema_hooks(self.cfg):
                ema.scale_to_batch(hook, self.effective_batch_size / self.base_batch_size)

    def _get_scheduler_length(self) -> int:
        """Return the training length of the base config that defines `param_scheduler`."""
        files = self.explicit_keys.files
        explicit_paths = self.explicit_keys.find("param_scheduler", Source.PYTHON)
        is_replaced = any(path[-1] == "type" for path in explicit_paths)
        if is_replaced or (self.plan.is_resolved and explicit_paths):
            return self.configured_length
        schedulers = [get_by_path(file.values, "param_scheduler") for file in files]
        lengths = [
            get_by_path(file.values, self.length_path)
            for file, value in zip(files, schedulers, strict=True)
            if value == schedulers[0]
        ]
        return [self.configured_length, *filter(None, lengths)][-1]

    def _get_explicit_length(self, key: str) -> int | None:
        """Return the training length for which the user set `key`, or None if it is inherited."""
        source = self.explicit_keys.get_source(key)
        if source and source > Source.FILE and key in schedule_scaling.INTERVAL_KEYS:
            return self.configured_length
        file = self.explicit_keys.find_defining_file(key)
        return get_by_path(file.values, self.length_path) if file else None

    def _count_samples(self) -> int:
        """Return the length of the training dataset, including repeats."""
        if self.image_count:
            wrappers = find_by_type(self.dataloader, "RepeatDataset")
            return self.image_count * math.prod(wrapper["times"] for wrapper in wrappers)
        try:
            with DefaultScope.overwrite_default_scope(self.cfg.default_scope):
                sample_count = len(DATASETS.build(self.dataloader.dataset))
        except (OSError, ValueError) as error:
            raise MmwinError(
                f"Cannot read train_dataloader.dataset: {error}. Pass --data."
            ) from error
        if not sample_count:
            raise MmwinError("train_dataloader.dataset is empty. Pass --data.")
        return sample_count

    def _compute_epoch_length(self, sample_count: int) -> int:
        """Return the number of iterations per epoch."""
        samples_per_process, process_batch_size = (
            math.ceil(sample_count / self.process_count),
            self.dataloader.batch_size,
        )
        if self.length_path.endswith("iters"):
            return math.ceil(samples_per_process / process_batch_size)
        if samples_per_process % process_batch_size == 1 and find_global_pooling_heads(self.cfg):
            self.dataloader.drop_last = True
            self.plan.record("batch norm needs 2 images in the last batch", Priority.DATA)
        return max(
            1,
            (math.floor if self.dataloader.get("drop_last") else math.ceil)(
                samples_per_process / process_batch_size
            ),
        )

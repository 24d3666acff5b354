"""Plan and apply a schedule, without a dataset."""

from mmwin.config.changes import ConfigPlan, apply_config_changes
from mmwin.config.explicit_keys import find_explicit_keys
from mmwin.config.schedule import plan_schedule


def configure_schedule(cfg, image_count, epochs, batch_size, overrides=None):
    """Apply `plan_schedule` to `cfg`, which has `overrides` merged, and return its messages."""
    plan = ConfigPlan(cfg, find_explicit_keys(cfg, overrides))
    plan_schedule(plan, image_count, epochs, batch_size)
    apply_config_changes(cfg, plan.changes)
    return plan.messages

"""The hooks and dataloader settings that each task adds to a run's config."""

from mmengine import Config

from mmwin.config.utils import add_custom_hook, iter_dicts
from mmwin.tasks import Classification, Detection, Segmentation, get_task


def apply_task_defaults(cfg: Config) -> None:
    """Add to `cfg` what every training or test run of its task needs."""
    task = get_task(cfg)
    if not isinstance(task, Classification) and (cfg.model.get("test_cfg") or {}).get("tile_size"):
        add_custom_hook(cfg, "mmwin.TilingHook")
    match task:
        case Detection():
            if cfg.get("train_cfg") and cfg.get("val_cfg"):
                add_custom_hook(cfg, "mmwin.ThresholdHook")
            if any(node.get("mask_head") for node in iter_dicts(cfg.model)):
                add_custom_hook(cfg, "mmwin.EncodedMasksHook")
        case Segmentation():
            add_custom_hook(cfg, "mmwin.LabelsOnlyHook")
        case Classification():
            for split in ("train", "val", "test"):
                if loader := cfg.get(f"{split}_dataloader"):  # as MMPretrain's own tools do
                    loader.setdefault("collate_fn", dict(type="default_collate"))

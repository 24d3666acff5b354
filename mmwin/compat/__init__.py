"""Patches for the OpenMMLab stack, one module per upstream defect.

Each module's `apply_patch` receives the upstream module when that is imported, or immediately if it
already was, and does nothing if the defect is absent.
"""

from importlib.util import find_spec

#: The patch module for each upstream module.
PATCHES = {
    "huggingface_hub.constants": "hub_timeout",
    "mmcv": "missing_operators",
    "mmcv.utils.ext_loader": "pkgutil_find_loader",
    "mmengine.config.config": "config_bases",
    "mmengine.infer": "inferencer_checkpoints",
    "mmengine.runner.checkpoint": "checkpoint_loading",
    "mmengine.utils.dl_utils.misc": "pkgutil_find_loader",
    "mmpretrain.utils.dependency": "multimodal_models",
    "mmseg.evaluation.metrics.iou_metric": "pixel_counts",
    "mmseg.models.losses.cross_entropy_loss": "class_weights",
}


def register_patches() -> None:
    """Register every patch as a post-import hook, without importing the upstream modules."""
    if not find_spec("wrapt"):  # In an uninstalled clone, `require_packages` reports this.
        return
    from wrapt import register_post_import_hook

    for upstream_module, patch_module in PATCHES.items():
        register_post_import_hook(f"{__name__}.{patch_module}:apply_patch", upstream_module)

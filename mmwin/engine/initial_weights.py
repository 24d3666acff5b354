"""Select the initial weights of a training run."""

from pathlib import Path
from typing import Any

from mmengine import Config

from mmwin.checkpoints.config_diff import diff_model_configs
from mmwin.config.changes import ConfigPlan, Priority
from mmwin.config.loader import is_packaged_config, load_base_configs
from mmwin.config.utils import find_by_type, get_by_path, iter_dicts
from mmwin.errors import InvalidArgumentError
from mmwin.zoo import load_zoo_entries

#: Replacements in a config name that yield the same model, or a model that contains it.
RELATED_NAME_REPLACEMENTS = (("faster_rcnn", "mask_rcnn"), ("_coco", "_3x_coco"))


def set_initial_weights(cfg: Config, pretrained: str | None, load_from: str | None) -> None:
    """Replace every weight file in `cfg`, in place.

    Args:
        cfg: The config of the training run.
        pretrained: Path or URL of backbone weights. None or "none" means no backbone weights.
        load_from: Path or URL of a checkpoint of the complete model. Excludes `pretrained`.
    """
    if pretrained and pretrained.lower() == "none":
        pretrained = None
    if pretrained and load_from:
        raise InvalidArgumentError(
            f"`load_from` {load_from} would replace `pretrained` {pretrained}. Pass only one of "
            "them."
        )
    model = cfg.get("model") or {}
    if pretrained and not model.get("backbone"):
        raise InvalidArgumentError(
            f"`pretrained` is set, but the model of {cfg.filename} has no backbone. Use "
            "`load_from`."
        )

    is_fine_tuning = bool(cfg.get("load_from") or find_by_type(model.get("init_cfg"), "Pretrained"))
    remove_pretrained_weights(model)
    cfg.load_from = load_from or (pretrained if is_fine_tuning else None)
    if pretrained and not is_fine_tuning:
        backbone = model["backbone"]
        while isinstance(backbone.get("module"), dict):  # Descend into wrappers such as LoRA's.
            backbone = backbone["module"]
        backbone["init_cfg"] = dict(type="Pretrained", checkpoint=pretrained)


def remove_pretrained_weights(model: dict[str, Any]) -> None:
    """Remove every weight file from a model's config."""
    for node in list(iter_dicts(model)):
        if node.get("pretrained") is True:  # A timm backbone takes a bool.
            node["pretrained"] = False
        elif node.get("pretrained"):
            del node["pretrained"]
        if find_by_type(node.get("init_cfg"), "Pretrained"):
            initializers = node["init_cfg"] if isinstance(node["init_cfg"], list) else []
            node["init_cfg"] = [
                initializer for initializer in initializers if initializer["type"] != "Pretrained"
            ]
            if not node["init_cfg"]:
                del node["init_cfg"]


def plan_backbone_weights(plan: ConfigPlan) -> None:
    """Adapt `model.pretrained`, which MMSegmentation passes to its own backbones, to mmwin's."""
    model = plan.draft.get("model") or {}
    backbone = model.get("backbone") or {}
    if not (model.get("pretrained") and str(backbone.get("type")).startswith("mmwin.")):
        return
    checkpoint = model.pop("pretrained")
    if "model.pretrained" not in plan.explicit_keys:
        plan.record("those weights are for the recipe's backbone, which is replaced")
        return
    plan.record("mmwin's backbones take their weights in init_cfg", Priority.STRUCTURAL)
    backbone["init_cfg"] = dict(type="Pretrained", checkpoint=checkpoint)
    plan.record("model.pretrained names these weights", Priority.DATA)


def get_pretrained_url(cfg: Config) -> str | None:
    """Return the URL of the published checkpoint of the complete model, or None.

    `cfg` must inherit a shipped config's model and initial weights. Only the class count and
    the loss weights may differ.
    """
    zoo_entries = load_zoo_entries()
    for base_cfg in load_base_configs(cfg):
        name = Path(base_cfg.filename).stem
        if name in zoo_entries and is_packaged_config(base_cfg.filename):
            model_changes = [
                change
                for change in diff_model_configs(cfg.to_dict(), base_cfg.to_dict())
                if change.is_weight_dependent
            ]
            if _get_initialization_settings(cfg) != _get_initialization_settings(base_cfg) or any(
                not change.path.endswith(("num_classes", "_weight")) for change in model_changes
            ):
                return None
            candidate_names = [
                name,
                *(name.replace(*replacement) for replacement in RELATED_NAME_REPLACEMENTS),
            ]
            urls = (zoo_entries[key].weights for key in candidate_names if key in zoo_entries)
            return next(filter(None, urls), None)
    return None


def _get_initialization_settings(cfg: Config) -> list[Any]:
    return [
        get_by_path(cfg, key) for key in ("load_from", "model.init_cfg", "model.backbone.init_cfg")
    ]

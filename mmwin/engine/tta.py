"""Apply a config's test-time augmentation (TTA), with a default for detectors."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

from mmengine import Config

from mmwin.config.utils import get_dataset_config, get_type_name, iter_dataset_configs, iter_dicts
from mmwin.errors import InvalidArgumentError

#: The default of `tta_scale_ratios`. Wider ones lower the AP of a detector trained at one scale.
SCALE_RATIOS = (1.0, 0.875, 1.125)
RCNN_TTA_MODEL = "mmwin.RCNNTTAModel"
RCNN_ROI_HEADS = ("StandardRoIHead", "CascadeRoIHead", "HybridTaskCascadeRoIHead")
_VIEW_META_KEYS = ("ori_shape", "img_shape", "scale_factor", "flip", "flip_direction")


def enable_tta(cfg: Config) -> None:
    """Wrap `cfg.model` in `cfg.tta_model`, and test with `cfg.tta_pipeline`, in place.

    A detector's config may omit either key. The default pipeline is derived from the test pipeline
    and `cfg.tta_scale_ratios`, so call this after every change to those.
    """
    if (cfg.model.get("test_cfg") or {}).get("tile_size"):
        raise InvalidArgumentError(
            "`tta` is not supported with tiled inference, which model.test_cfg.tile_size enables."
        )
    is_detector = cfg.get("default_scope") == "mmdet"
    if cfg.get("tta_scale_ratios") is not None and (cfg.get("tta_pipeline") or not is_detector):
        raise InvalidArgumentError(
            "tta_scale_ratios applies only to a detector without tta_pipeline. Set it to None."
        )
    if is_detector:
        cfg.tta_model = _select_detection_tta_model(cfg)
        if not cfg.get("tta_pipeline"):
            test_pipeline = get_dataset_config(cfg.test_dataloader)["pipeline"]
            cfg.tta_pipeline = create_tta_pipeline(test_pipeline, _get_scale_ratios(cfg))
    if not cfg.get("tta_model") or not cfg.get("tta_pipeline"):
        raise InvalidArgumentError(
            "`tta` needs tta_model and tta_pipeline, but the config lacks one of them."
        )
    cfg.model = {**cfg.tta_model, "module": cfg.model}
    for dataset in iter_dataset_configs(cfg.test_dataloader.dataset):
        dataset["pipeline"] = [dataset["pipeline"][0], *cfg.tta_pipeline[1:]]


def create_tta_pipeline(
    test_pipeline: list[dict[str, Any]], scale_ratios: Sequence[float]
) -> list[dict[str, Any]]:
    """Return a detector's `test_pipeline` at each of `scale_ratios`, unflipped and flipped."""
    load_image, *transforms, pack = deepcopy(list(test_pipeline))
    if "meta_keys" in pack:
        pack["meta_keys"] = tuple(dict.fromkeys([*pack["meta_keys"], *_VIEW_META_KEYS]))
    if not any(map(_is_resize, transforms)):
        transforms.insert(0, dict(type="Resize", scale_factor=1.0, keep_ratio=True))
    stages = [
        [_scale_resize(transform, ratio) for ratio in scale_ratios]
        if _is_resize(transform)
        else [transform]
        for transform in transforms
    ]
    # The flip is last, because boxes are mapped back across the final `img_shape`.
    stages.append([dict(type="RandomFlip", prob=probability) for probability in (0.0, 1.0)])
    return [load_image, dict(type="TestTimeAug", transforms=[*stages, [pack]])]


def _get_scale_ratios(cfg: Config) -> Sequence[float]:
    value = cfg.get("tta_scale_ratios")
    if value is None:
        return SCALE_RATIOS
    ratios = value if isinstance(value, list | tuple) else [value]
    if not (ratios and all(isinstance(ratio, int | float) and ratio > 0 for ratio in ratios)):
        raise InvalidArgumentError(
            f"tta_scale_ratios must be positive numbers, such as [1,1.25], got {value!r}."
        )
    return ratios


def _is_resize(transform: dict[str, Any]) -> bool:
    return "Resize" in get_type_name(transform)


def _scale_resize(resize: dict[str, Any], ratio: float) -> dict[str, Any]:
    def scale(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return tuple(map(scale, value))
        return round(value * ratio) if isinstance(value, int) else value * ratio

    keys = [key for key in ("scale", "scale_factor", "width", "height") if resize.get(key)]
    return {**resize, **{key: scale(resize[key]) for key in keys}}


def _select_detection_tta_model(cfg: Config) -> dict[str, Any]:
    tta_model = dict(cfg.get("tta_model") or {})
    if tta_model and "DetTTAModel" not in get_type_name(tta_model):
        return tta_model
    roi_head = cfg.model.get("roi_head") or {}
    has_masks = bool(roi_head.get("mask_head")) or any(
        "segm" in str(metric.get("metric")) for metric in iter_dicts(cfg.get("test_evaluator"))
    )
    is_rcnn = any(name in get_type_name(roi_head) for name in RCNN_ROI_HEADS)
    if is_rcnn and (has_masks or not tta_model):
        # mmdet's DetTTAModel raises on masks. mmwin's model accepts the same arguments.
        return tta_model | dict(type=RCNN_TTA_MODEL)
    if has_masks:
        raise InvalidArgumentError(
            "`tta` merges masks only for Mask R-CNN, Cascade Mask R-CNN and HTC, but the model is "
            f"{cfg.model.get('type')}. Test without it, or set tta_model to a class of your own."
        )
    test_cfg = cfg.model.get("test_cfg") or {}
    test_cfg = test_cfg.get("rcnn") or test_cfg
    tta_cfg = dict(
        nms=test_cfg.get("nms") or dict(type="nms", iou_threshold=0.5),
        max_per_img=test_cfg.get("max_per_img", 100),
    )
    return tta_model or dict(type="DetTTAModel", tta_cfg=tta_cfg)

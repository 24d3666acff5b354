"""Select and set the input size of a detector or a segmentor."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from mmengine import Config

from mmwin.config.changes import ConfigPlan, Priority
from mmwin.config.utils import (
    find_by_type,
    find_pipelines,
    get_dataset_config,
    get_type_name,
    iter_dicts,
    remove_transforms,
)
from mmwin.data.inspection.summary import DatasetSummary
from mmwin.errors import InvalidArgumentError

#: The test sizes of the published recipes. Any other was chosen by the user, and is kept.
RECIPE_SCALES = {(1333, 800), (2048, 512), (2048, 640), (2560, 640), (2048, 1024)}
RESIZE_TRANSFORMS = ("Resize", "RandomResize", "RandomChoiceResize", "FixScaleResize")
#: Below this scale factor, tiling is considered in place of resizing.
DOWNSCALE_THRESHOLD = 0.7
MIN_IMAGE_SIZE, STRIDE = 64, 32
SizePair = Sequence[int]


def get_tile_size(cfg: Config) -> int | None:
    """Return the tile size of tiled inference, or None if it is disabled."""
    return (cfg.model.get("test_cfg") or {}).get("tile_size")


def _find_test_resize(cfg: Config) -> dict[str, Any] | None:
    transforms = find_by_type(
        get_dataset_config(cfg.test_dataloader)["pipeline"], *RESIZE_TRANSFORMS
    )
    return next((transform for transform in transforms if transform.get("scale")), None)


def get_side_limits(scale: int | SizePair) -> tuple[int, int]:
    """Return the maximum longer side and the maximum shorter side that `scale` allows."""
    return (scale, scale) if isinstance(scale, int) else (max(scale), min(scale))


def compute_input_scale(cfg: Config, size: SizePair) -> float:
    """Return the factor by which the test pipeline resizes an image of `size` (width, height)."""
    if not (transform := _find_test_resize(cfg)):
        return 1
    max_longer_side, max_shorter_side = get_side_limits(transform["scale"])
    return min(max_longer_side / max(size), max_shorter_side / min(size))


def plan_input_size(
    plan: ConfigPlan,
    summary: DatasetSummary,
    image_size: int | None,
    min_longer_side: float,
    loses_labels: Callable[[float], bool],
    enable_crops: Callable[[int], None],
) -> None:
    """Choose between resizing and tiling, and note the input size.

    Args:
        plan: The plan to add to. An explicit size in any pipeline disables the automatic choice.
        summary: The inspected dataset.
        image_size: The size that the user has requested, if any.
        min_longer_side: The longer side, in pixels, that the small objects require.
        loses_labels: Returns whether downscaling by a factor loses labeled content.
        enable_crops: Edits the task's training pipeline to take crops of a given size.
    """
    cfg, median_size = plan.draft, summary.get_median_size()
    transform, scale = _find_test_resize(cfg), compute_input_scale(cfg, median_size)

    def enable_tiles(tile_size: int) -> None:
        enable_crops(tile_size)
        _enable_tiled_inference(cfg, tile_size)

    def record(reason: str, priority: Priority) -> None:
        if "tta_pipeline" in plan.explicit_keys and not plan.is_resolved:
            plan.revert("tta_pipeline")
        plan.record(reason, priority, is_atomic=True)

    is_recipe_scale = transform and get_side_limits(transform["scale"]) in RECIPE_SCALES
    if transform and summary.is_training and (tile_size := get_tile_size(cfg)):
        enable_tiles(tile_size)
        record("model.test_cfg.tile_size replaces resizing by crops and tiles", Priority.OPTION)
    elif transform and is_recipe_scale and not image_size and summary.can_select_image_size():
        uses_sliding_window = (cfg.model.get("test_cfg") or {}).get("mode") == "slide"
        if (
            scale < DOWNSCALE_THRESHOLD
            and "model.test_cfg.tile_size" not in plan.explicit_keys
            and (uses_sliding_window or loses_labels(scale))
        ):
            enable_tiles(get_side_limits(transform["scale"])[1])
            record("the images are too large to resize", Priority.DEFAULT)
        elif (side := max(*median_size, min_longer_side, MIN_IMAGE_SIZE)) < scale * max(
            median_size
        ):
            set_image_size(cfg, round(side), median_size)
            record("the images are smaller than the recipe's", Priority.DEFAULT)
    if image_size:
        set_image_size(cfg, image_size, median_size)
        plan.record(f"--image-size {image_size}", Priority.DERIVED)
    if summary.is_training and (tile_size := get_tile_size(cfg)):
        crop_count = round(math.prod(max(side / tile_size, 1) for side in median_size))
        _repeat_crops(cfg, summary, crop_count)
        plan.record("an epoch's crops cover each image", Priority.STRUCTURAL)
    _skip_unresizable_images(cfg, summary)
    summary.notes.append(describe_input_size(cfg, median_size))


def describe_input_size(cfg: Config, size: SizePair) -> str:
    if tile_size := get_tile_size(cfg):
        return f"Model input: crops and tiles of {tile_size} x {tile_size}, at full scale."
    scale, transform = compute_input_scale(cfg, size), _find_test_resize(cfg)
    width, height = (int(side * scale + 0.5) for side in size)
    if transform and not transform.get("keep_ratio") and not isinstance(transform["scale"], int):
        width, height = transform["scale"]
    return (
        f"Model input: {width} x {height} for an image of {size[0]} x {size[1]}, a scale of "
        f"{scale:.2g}. --image-size N sets the longer side."
    )


def set_image_size(cfg: Config, image_size: int, source_size: SizePair = (640, 480)) -> None:
    """Scale every size in `cfg` so that the model's input has a longer side of `image_size`.

    `source_size` is the (width, height) of a typical image. With tiled inference, `image_size` is
    the new tile size.
    """
    if tile_size := get_tile_size(cfg):
        cfg.model.test_cfg.tile_size = image_size
        _scale_crops(cfg, image_size / tile_size)
        return
    if not (test_resize := _find_test_resize(cfg)):
        _insert_resize(cfg, image_size)
        return
    factor = image_size / (compute_input_scale(cfg, source_size) * max(source_size))
    longer_side_factor = image_size / get_side_limits(test_resize["scale"])[0]

    def rescale(scale: Any, keep_ratio: bool) -> Any:
        if isinstance(scale, int):
            return math.ceil(round(scale * factor, 6))
        if not isinstance(scale[0], int):
            return [rescale(size_pair, keep_ratio) for size_pair in scale]
        if not keep_ratio:
            return tuple(rescale(length, keep_ratio) for length in scale)
        return max(1, round(max(scale) * longer_side_factor)), rescale(min(scale), keep_ratio)

    for transform in _find_unique_transforms(
        cfg, *RESIZE_TRANSFORMS, "Mosaic", "CachedMosaic", "MixUp", "CachedMixUp"
    ):
        for key in {"scale", "scales", "img_scale"}.intersection(transform):
            transform[key] = transform[key] and rescale(
                transform[key], transform.get("keep_ratio", False)
            )
    _scale_crops(cfg, factor)


def _find_unique_transforms(cfg: Config, *types: str) -> list[dict[str, Any]]:
    """Return each transform of `types` once, even if several pipelines share it."""
    return list({id(transform): transform for transform in find_by_type(cfg, *types)}.values())


def _scale_crops(cfg: Config, factor: float) -> None:
    def scale_argument(
        node: dict[str, Any], key: str, round_function: Callable[[float], int] = round
    ) -> None:
        if lengths := node.get(key):
            lengths = [lengths] * 2 if isinstance(lengths, int) else lengths
            node[key] = tuple(
                STRIDE * round_function(length * factor / STRIDE) or STRIDE for length in lengths
            )

    for transform in _find_unique_transforms(cfg, "RandomCrop"):
        if not transform.get("crop_type", "").startswith("relative"):
            scale_argument(transform, "crop_size")
    for transform in _find_unique_transforms(cfg, "Pad", "BatchFixedSizePad"):
        scale_argument(transform, "size", math.ceil)
    for transform in _find_unique_transforms(cfg, "RandomAffine"):
        scale_argument(transform, "border")
    for preprocessor in _find_unique_transforms(cfg, "SegDataPreProcessor"):
        scale_argument(preprocessor, "size")
    for key in ("crop_size", "stride"):
        scale_argument(cfg.model.get("test_cfg") or {}, key)


def _insert_resize(cfg: Config, image_size: int) -> None:
    """Add a Resize to pipelines that have none. Evaluation still uses full-size labels."""
    for name in ("train", "val", "test"):
        if dataloader := cfg.get(f"{name}_dataloader"):
            transforms = get_dataset_config(dataloader)["pipeline"]
            if any(
                transform.get("scale") or transform.get("scales")
                for transform in iter_dicts(transforms)
            ):
                raise InvalidArgumentError(
                    f"`image_size` requires a test pipeline that resizes, as the {name} pipeline "
                    "does. Set the sizes in the config instead."
                )
            loading_count = sum(
                get_type_name(transform).startswith("Load") for transform in transforms
            )
            resize = dict(type="Resize", scale=(image_size, image_size), keep_ratio=True)
            transforms.insert(loading_count if name == "train" else 1, resize)


def _enable_tiled_inference(cfg: Config, tile_size: int) -> None:
    cfg.model.test_cfg = dict(cfg.model.get("test_cfg") or {}, tile_size=tile_size)
    cfg.pop("tta_pipeline", None)
    for name in ("val_dataloader", "test_dataloader"):
        remove_transforms(cfg.get(name) or {}, "ResizeToMultiple", "Pad")
        for transform in find_by_type(cfg.get(name), *RESIZE_TRANSFORMS):
            transform.clear()
            transform.update(type="Resize", scale_factor=1.0, keep_ratio=True)


def replace_resize_with_crop(cfg: Config, **crop_options: Any) -> None:
    """Replace the training pipeline's resizing and cropping by one `RandomCrop`."""
    remove_transforms(cfg.train_dataloader, *RESIZE_TRANSFORMS, "RandomCrop")
    for transforms in find_pipelines(cfg.train_dataloader):
        if loading_count := sum(
            isinstance(transform, dict) and get_type_name(transform).startswith("Load")
            for transform in transforms
        ):
            transforms.insert(loading_count, dict(type="RandomCrop", **crop_options))


def _repeat_crops(cfg: Config, summary: DatasetSummary, repeat_count: int) -> None:
    dataloader = cfg.train_dataloader
    if repeat_count > 1 and not find_by_type(dataloader, "CropsDataset"):
        dataloader.dataset = dict(
            type="mmwin.CropsDataset", times=repeat_count, dataset=dataloader.dataset
        )
        summary.notes.append(
            f"An epoch takes {repeat_count} crops of each image, to cover its area."
        )


def _skip_unresizable_images(cfg: Config, summary: DatasetSummary) -> None:
    """Skip the images that resizing would reduce to zero rows or columns."""
    longer_sides: list[float] = []
    for transform in find_by_type(
        [cfg.get("train_dataloader"), cfg.test_dataloader], *RESIZE_TRANSFORMS
    ):
        if transform.get("keep_ratio"):
            min_ratio = min(transform.get("ratio_range") or [1])
            for value in transform.get("scales") or [transform.get("scale")]:
                longer_sides += [
                    min_ratio * get_side_limits(scale)[0] for scale in list_scales(value)
                ]
    skip_elongated_images(summary, min(longer_sides, default=math.inf))


def list_scales(value: Any) -> list[int | SizePair]:
    """Return `value` as a list. It is a side, a (width, height) or a list of such pairs."""
    if not value or not isinstance(value, int | tuple | list):
        return []
    return [value] if isinstance(value, int) or isinstance(value[0], int) else list(value)


def skip_elongated_images(summary: DatasetSummary, max_aspect_ratio: float) -> None:
    reason = f"it is too thin to resize, with an aspect ratio above {max_aspect_ratio:.0f}"
    summary.drop_samples(
        lambda sample: (
            reason if max(sample.info.size) > max_aspect_ratio * min(sample.info.size) else None
        )
    )

"""Infer the channel count, dtype and value range from the training images."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np
from mmengine import Config

from mmwin.config.changes import ConfigPlan, Priority
from mmwin.config.utils import (
    find_by_type,
    get_dataset_config,
    get_type_name,
    iter_dicts,
    remove_transforms,
)
from mmwin.data.inspection.summary import DatasetSummary, Sample
from mmwin.errors import MmwinError, format_items
from mmwin.images import NO_DATA_VALUES, ImageError, PixelFormat, read_image

#: The number of images, and of pixels per image, from which the value range is estimated.
RANGE_IMAGE_COUNT, RANGE_PIXEL_COUNT = 64, 2**18
#: The fraction of an image's values, such as hot pixels, allowed beyond each end of the range.
OUTLIER_FRACTION = 1e-4
#: Transforms that require three channels.
COLOR_TRANSFORMS = (
    *("PhotoMetricDistortion", "ColorJitter", "YOLOXHSVRandomAug", "Lighting", "RandomGrayscale"),
    *("RandAugment", "AutoAugment", "RandomErasing"),
)
#: ImageNet's mean and standard deviation over all channels, which pretrained weights expect.
IMAGENET_MEAN, IMAGENET_STD = 114.5, 57.6


def _get_loading_transform(cfg: Config) -> dict[str, Any]:
    return get_dataset_config(cfg.test_dataloader)["pipeline"][0]


def _can_select_format(summary: DatasetSummary, cfg: Config) -> bool:
    return summary.is_training and get_type_name(_get_loading_transform(cfg)) != "LoadImage"


def inspect_pixel_format(summary: DatasetSummary, cfg: Config) -> None:
    """Set `summary.pixel_format`, and drop the images that are incompatible with it."""
    loading_transform, backbone = _get_loading_transform(cfg), cfg.model.get("backbone", {})
    in_channels = backbone.get("in_channels", 3)
    if (configured_format := PixelFormat.from_transform_config(loading_transform)) is None:
        # The loading transform is a custom one.
        image_channels = summary.get_main_samples()[0].info.channels
        if (
            get_type_name(loading_transform) == "LoadImageFromFile"
            and image_channels > 3
            and image_channels != in_channels
        ):
            raise MmwinError(
                f"{summary.get_main_samples()[0].image} has {image_channels} channels, "
                f"but the backbone has in_channels={in_channels}. "
                "Set it, or use the default loading transform."
            )
        return
    pixel_format = summary.pixel_format = (
        _select_pixel_format(summary, in_channels)
        if _can_select_format(summary, cfg)
        else configured_format
    )
    summary.drop_samples(lambda sample: _get_mismatch_reason(sample, pixel_format))


def plan_pixel_format(plan: ConfigPlan, summary: DatasetSummary) -> None:
    """Set the loading transform and the model's `in_channels` for `summary.pixel_format`."""
    if (pixel_format := summary.pixel_format) is None:
        return
    cfg = plan.draft
    configured_format = PixelFormat.from_transform_config(_get_loading_transform(cfg))
    can_select_format = _can_select_format(summary, cfg)
    supports_mmcv_loader = all(
        sample.info.dtype == "uint8"
        and sample.image.suffix.lower() not in (".tif", ".tiff", ".avif", ".webp")
        for sample in summary.get_samples()
    )
    if pixel_format != configured_format or not supports_mmcv_loader:
        for transform in find_by_type(cfg, "LoadImageFromFile"):
            transform.clear()
            transform.update(type="mmwin.LoadImage", **asdict(pixel_format))
        plan.record("the images' format needs this loader", Priority.STRUCTURAL)
    if can_select_format and pixel_format.channels != 3:
        _set_input_channels(cfg, summary, pixel_format.channels)
        plan.record(f"the input's channel count is {pixel_format.channels}", Priority.DATA)
    if pixel_format.dtype != "uint8":
        ranges = [
            f"{low:g} to {high:g}"
            for low, high in zip(pixel_format.low, pixel_format.high, strict=True)
        ]
        summary.notes.append(
            f"Pixels: {pixel_format.dtype}, with 0 to 255 for {format_items(ranges, 6)}."
        )


def _select_pixel_format(summary: DatasetSummary, in_channels: int) -> PixelFormat:
    samples = summary.splits["train"]
    [(image_channels, _)] = Counter(sample.info.channels for sample in samples).most_common(1)
    if (
        in_channels != 3
        and in_channels != image_channels
        and (in_channels, image_channels) != (1, 3)
    ):
        raise MmwinError(
            f"{summary.directory.root}: the images have {image_channels} channels, "
            f"but the backbone has in_channels={in_channels}. "
            "Remove that setting to infer it from the data."
        )
    in_channels = in_channels if image_channels == 3 else image_channels
    high_depth_samples = [
        sample
        for sample in summary.select_subset(len(samples))
        if sample.info.dtype != "uint8" and sample.info.channels == image_channels
    ]
    if not high_depth_samples:
        return PixelFormat(in_channels)
    [(dtype, _)] = Counter(sample.info.dtype for sample in high_depth_samples).most_common(1)
    range_samples = [sample for sample in high_depth_samples if sample.info.dtype == dtype][
        :RANGE_IMAGE_COUNT
    ]
    ranges = np.array(
        [
            _compute_value_ranges(read_image(sample.image), image_channels)
            for sample in range_samples
        ]
    )
    low, high = np.fmin.reduce(ranges[..., 0]), np.fmax.reduce(ranges[..., 1])
    low = np.nan_to_num(low)
    high = np.where(high > low, high, np.maximum(low + 1, 65535 * (dtype == "uint16") * (low == 0)))
    return PixelFormat(in_channels, dtype, low.tolist(), high.tolist())


def _compute_value_ranges(pixels: np.ndarray, image_channels: int) -> list[Any]:
    """Return the (low, high) of each channel of (H, W, C) `pixels`.

    RGB channels share one range, which preserves the hues.
    """
    stride = 1 + int((pixels[..., 0].size / RANGE_PIXEL_COUNT) ** 0.5)
    values = (
        pixels[::stride, ::stride]
        .reshape(-1, 1 if image_channels == 3 else image_channels)
        .astype(np.float64)
    )
    ranges = []
    for channel_values in values.T:
        channel_values = channel_values[
            (np.abs(channel_values) < 1e30) & ~np.isin(channel_values, NO_DATA_VALUES)
        ]
        quantiles = [OUTLIER_FRACTION, 1 - OUTLIER_FRACTION]
        ranges.append(
            np.quantile(channel_values, quantiles, method="nearest")
            if channel_values.size
            else [np.nan] * 2
        )
    return ranges


def _get_mismatch_reason(sample: Sample, pixel_format: PixelFormat) -> str | None:
    info = sample.info
    if info.dtype == "uint8" and info.channels == pixel_format.channels:
        return None
    needs_decoding = info.dtype != "uint8"  # Values of a higher depth are checked by range.
    try:
        pixels = (
            read_image(sample.image)
            if needs_decoding
            else np.zeros((1, 1, info.channels), info.dtype)
        )
        pixel_format.check_compatible(pixels, sample.image)
    except ImageError as error:
        return error.reason
    return None


def _set_input_channels(cfg: Config, summary: DatasetSummary, in_channels: int) -> None:
    cfg.model.backbone.in_channels = in_channels
    for preprocessor in filter(
        None, [cfg.get("data_preprocessor"), cfg.model.get("data_preprocessor")]
    ):
        if len(preprocessor.get("mean") or ()) not in (1, in_channels):
            preprocessor.update(mean=[IMAGENET_MEAN], std=[IMAGENET_STD])
        preprocessor.update(dict.fromkeys(preprocessor.keys() & {"bgr_to_rgb", "to_rgb"}, False))
    for transform in iter_dicts(cfg):
        if transform.get("backend") == "pillow":  # Pillow supports one, three or four channels.
            transform["backend"] = "cv2"
    removed_types = sorted(remove_transforms(cfg, *COLOR_TRANSFORMS))
    summary.notes.append(
        f"Channels: {in_channels}."
        + f" Removed transforms that require RGB: {format_items(removed_types)}."
        * bool(removed_types)
    )

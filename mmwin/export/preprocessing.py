"""Translate a model's loader, transforms and data preprocessor into `mmwin.preparation`'s metadata.

Classes and their arguments are allow-listed, so that an unknown one is rejected, not ignored.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from mmwin.errors import InvalidArgumentError
from mmwin.images import PixelFormat
from mmwin.preparation import DECODER_FLAGS
from mmwin.structures.results.base import JsonDict

_RESIZE = {"scale", "scale_factor", "keep_ratio", "clip_object_border", "backend", "interpolation"}
_PAD = {"size", "size_divisor", "pad_to_square", "pad_val", "padding_mode"}
_NORMALIZE = {"mean", "std", "bgr_to_rgb", "rgb_to_bgr"}
_IMAGE_PREPROCESSOR = {*_NORMALIZE, "pad_size_divisor", "pad_value", "non_blocking"}

# Each table maps `package.Class` to the arguments that are exported or cannot affect a prediction.
LOADERS = {
    "mmwin.LoadImage": {"channels", "dtype", "low", "high"},
    "mmcv.LoadImageFromFile": {
        *("to_float32", "color_type", "imdecode_backend"),
        *("ignore_empty", "file_client_args", "backend_args"),
    },
}
TRANSFORMS = {
    "mmcv.Resize": _RESIZE,
    "mmdet.Resize": _RESIZE,
    "mmseg.Resize": _RESIZE,
    "mmpretrain.ResizeEdge": {"scale", "edge", "backend", "interpolation"},
    "mmseg.ResizeToMultiple": {"size_divisor", "interpolation"},
    "mmcv.CenterCrop": {"crop_size", "auto_pad", "pad_cfg", "clip_object_border"},
    "mmcv.Pad": _PAD,
    "mmdet.Pad": _PAD,
    "mmdet.PackDetInputs": {"meta_keys"},
    "mmseg.PackSegInputs": {"meta_keys"},
    "mmpretrain.PackInputs": {"meta_keys", "algorithm_keys"},
}
PREPROCESSORS = {
    "mmengine.BaseDataPreprocessor": {"non_blocking"},
    "mmengine.ImgDataPreprocessor": _IMAGE_PREPROCESSOR,
    "mmdet.DetDataPreprocessor": {
        *_IMAGE_PREPROCESSOR,
        *("pad_mask", "mask_pad_value", "pad_seg", "seg_pad_value"),
        *("boxtype2tensor", "batch_augments"),
    },
    "mmseg.SegDataPreProcessor": {
        *_NORMALIZE,
        *("pad_val", "test_cfg", "size", "size_divisor", "seg_pad_val", "batch_augments"),
    },
    "mmpretrain.ClsDataPreprocessor": {
        *("mean", "std", "to_rgb", "pad_size_divisor", "pad_value"),
        *("to_onehot", "num_classes", "batch_augments"),
    },
}


class UnsupportedSettingError(InvalidArgumentError):
    """A setting that an ONNX file cannot reproduce."""

    def __init__(self, setting: str) -> None:
        super().__init__(
            f"Cannot export {setting}: the ONNX file would not give the checkpoint's result. "
            "Change that setting in a config and pass it as `config`, or export the feature "
            "maps alone with `backbone`."
        )


def describe_normalization(model: Any, task: str, channels: int) -> JsonDict:
    """Return `mean`, `std` and `order`, or nothing for a network without a data preprocessor."""
    preprocessor = getattr(model, "data_preprocessor", None)
    if preprocessor is None:
        return {}
    model_config = getattr(model, "cfg", {}).get("model", {})
    arguments = model_config.get("data_preprocessor") or {}
    _require_supported(preprocessor, arguments, PREPROCESSORS, "data_preprocessor")
    for key in set(getattr(preprocessor, "test_cfg", None) or {}) - {"size", "size_divisor"}:
        raise UnsupportedSettingError(f"data_preprocessor.test_cfg.{key}")
    # Only the segmentor's graph reads `test_cfg`, and only the others read `pad_size_divisor`.
    if task == "segmentation" and getattr(preprocessor, "pad_size_divisor", 1) != 1:
        raise UnsupportedSettingError("a segmentor's data_preprocessor.pad_size_divisor")
    if task in ("classification", "detection") and getattr(preprocessor, "test_cfg", None):
        raise UnsupportedSettingError(f"data_preprocessor.test_cfg for {task}")

    metadata: JsonDict = {
        name: [float(str(x)) for x in np.ravel(getattr(preprocessor, name).float().cpu())]
        if hasattr(preprocessor, name)
        else [default]
        for name, default in (("mean", 0), ("std", 1))
    }
    if channels == 3:  # Each library uses a different attribute for swapping red and blue.
        flags = ("to_rgb", "channel_conversion", "_channel_conversion")
        swaps_channels = any(getattr(preprocessor, flag, False) for flag in flags)
        metadata["order"] = "RGB" if swaps_channels == _loads_bgr(model, channels) else "BGR"
    return metadata


def describe_pipeline(model: Any, task: str, channels: int) -> JsonDict:
    """Return `steps`, and the entries that specify how an image file is decoded."""
    if not _get_transforms(model):
        return dict(steps=[])
    (loader, loader_config), *transforms = zip(
        _get_transforms(model), model.cfg.test_pipeline, strict=True
    )
    _require_supported(loader, loader_config, LOADERS, "the loader")
    metadata, steps = _describe_loader(loader, loader_config), []
    for transform, arguments in transforms:
        _require_supported(transform, arguments, TRANSFORMS, "the test pipeline's")
        if step := _describe_transform(transform, _loads_bgr(model, channels)):
            steps.append(step)
    if task == "detection" and sum(step["type"] not in ("crop", "pad") for step in steps) > 1:
        # MMDetection divides the boxes by the last scale factor only.
        raise UnsupportedSettingError("a detector's test pipeline with more than one Resize")
    return metadata | dict(steps=steps)


def _get_transforms(model: Any) -> list[Any]:
    return getattr(getattr(model, "pipeline", None), "transforms", [])


def _loads_bgr(model: Any, channels: int) -> bool:
    loader = next(iter(_get_transforms(model)), None)
    return channels == 3 and getattr(loader, "imdecode_backend", None) != "tifffile"


def _require_supported(
    component: object,
    arguments: Mapping[str, Any],
    supported_arguments: Mapping[str, set[str]],
    role: str,
) -> None:
    """The class must match exactly, because a subclass may compute anything."""
    name, package = type(component).__name__, type(component).__module__.partition(".")[0]
    if f"{package}.{name}" not in supported_arguments:
        raise UnsupportedSettingError(f"{role} {name}")
    for key in sorted(
        set(arguments) - supported_arguments[f"{package}.{name}"] - {"type", "_scope_"}
    ):
        raise UnsupportedSettingError(f"{role} {name}({key}={arguments[key]!r})")


def _create_argument_error(component: object, argument: str) -> UnsupportedSettingError:
    value = getattr(component, argument)
    return UnsupportedSettingError(f"{type(component).__name__}({argument}={value!r})")


def _describe_loader(loader: Any, config: Mapping[str, Any]) -> JsonDict:
    metadata: JsonDict = dict(to_float32=True) if getattr(loader, "to_float32", False) else {}
    pixel_format = (
        loader if isinstance(loader, PixelFormat) else PixelFormat.from_transform_config(config)
    )
    if pixel_format:
        return metadata | dict(pixel_format=asdict(pixel_format))
    if loader.imdecode_backend == "tifffile":
        return metadata | dict(decoder="tifffile")
    if loader.imdecode_backend != "cv2":
        raise _create_argument_error(loader, "imdecode_backend")
    if loader.color_type not in DECODER_FLAGS:
        raise _create_argument_error(loader, "color_type")
    return metadata | dict(decoder=loader.color_type)


def _describe_transform(transform: Any, is_bgr: bool) -> JsonDict | None:
    """Return the step for an allow-listed transform, or None if it only packs the image."""
    resampling = dict(
        interpolation=getattr(transform, "interpolation", None) or "bilinear",
        backend=getattr(transform, "backend", "cv2"),
    )
    match type(transform).__name__:
        case "Resize":
            return _describe_resize(transform) | resampling
        case "ResizeEdge":
            return dict(type="edge", edge=transform.edge, length=transform.scale, **resampling)
        case "ResizeToMultiple":
            if not isinstance(transform.size_divisor, int):
                raise _create_argument_error(transform, "size_divisor")
            return dict(type="multiple", divisor=transform.size_divisor, **resampling)
        case "CenterCrop":
            if transform.auto_pad:
                raise _create_argument_error(transform, "auto_pad")
            return dict(type="crop", width=transform.crop_size[0], height=transform.crop_size[1])
        case "Pad":
            return _describe_pad(transform, is_bgr)
    return None


def _describe_resize(transform: Any) -> JsonDict:
    if not transform.scale:
        x, y = transform.scale_factor
        return dict(type="scale", x=x, y=y, keep_ratio=transform.keep_ratio)
    if np.shape(transform.scale) != (2,):
        raise _create_argument_error(transform, "scale")
    if transform.keep_ratio:
        return dict(type="fit", long=max(transform.scale), short=min(transform.scale))
    return dict(type="resize", width=transform.scale[0], height=transform.scale[1])


def _describe_pad(transform: Any, is_bgr: bool) -> JsonDict:
    if transform.padding_mode != "constant":
        raise _create_argument_error(transform, "padding_mode")
    pad_value = transform.pad_val.get("img", 0)
    values = np.ravel(pad_value).tolist()
    # MMCV repeats only an int for each channel, and OpenCV rounds and saturates the values.
    is_nonzero_float = isinstance(pad_value, float) and pad_value != 0
    if is_nonzero_float or any(value not in range(256) for value in values):
        raise _create_argument_error(transform, "pad_val")
    width, height = transform.size or (0, 0)
    return dict(
        type="pad",
        width=width,
        height=height,
        value=values[::-1] if is_bgr else values,
        square=transform.pad_to_square,
        divisor=transform.size_divisor or 1,
    )

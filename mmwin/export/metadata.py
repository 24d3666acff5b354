"""Build and store the metadata of an ONNX file, which `mmwin.preparation` reads."""

import json
from contextlib import suppress
from typing import Any

from mmwin.config.utils import find_by_type
from mmwin.export.preprocessing import (
    UnsupportedSettingError,
    describe_normalization,
    describe_pipeline,
)
from mmwin.export.wrappers.base import ExportWrapper
from mmwin.structures.results.base import JsonDict

# The only entries of a checkpoint's `dataset_meta` that are published. Others may be private.
TOP_LEVEL_KEYS = ("classes", "palette", "score_thr")
DATASET_META_KEYS = ("image_size", "white_level", "mask_legend", "reduce_zero_label")


def build_metadata(model: Any, wrapper: ExportWrapper) -> JsonDict:
    """Return the metadata needed to preprocess an image for `wrapper` and decode its outputs.

    Raises:
        UnsupportedSettingError: The metadata cannot express a setting. A backbone is exempt, as
            nothing predicts with it: its `steps` are then None.
    """
    metadata: JsonDict = dict(task=wrapper.task, channels=wrapper.channels, steps=None)
    if wrapper.task != "restoration":  # A restorer predicts without its pipeline and preprocessor.
        with suppress(*([UnsupportedSettingError] if wrapper.task == "backbone" else [])):
            metadata |= describe_normalization(model, wrapper.task, wrapper.channels)
            metadata |= describe_pipeline(model, wrapper.task, wrapper.channels)
    elif noise_transforms := find_by_type(
        getattr(model, "cfg", {}).get("test_pipeline"), "AddGaussianNoise"
    ):
        metadata["test_noise"] = {key: noise_transforms[0].get(key) for key in ("sigma", "seed")}
    dataset_meta = getattr(model, "dataset_meta", {})
    metadata |= {key: dataset_meta[key] for key in TOP_LEVEL_KEYS if key in dataset_meta}
    metadata["dataset_meta"] = {
        key: dataset_meta[key] for key in DATASET_META_KEYS if key in dataset_meta
    }
    return json.loads(
        json.dumps(metadata | wrapper.get_metadata(), default=lambda array: array.tolist())
    )


def replace_metadata(model: Any, metadata: JsonDict) -> None:
    """Make `metadata` the only annotation of an `onnx.ModelProto`.

    Exporters put stack traces, with local paths, into doc strings and the metadata of nodes.
    """
    import onnx

    _clear_annotations(model)
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})


def _clear_annotations(message: Any) -> None:
    for field, value in message.ListFields():
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                _clear_annotations(child)

"""Write a checkpoint's weights without training state, for publishing or the upstream Swin."""

import io
import json
from math import isqrt
from pathlib import Path

import safetensors.torch
import torch

from mmwin.checkpoints.formats import (
    FAMILIES,
    DetectedBackbone,
    detect_backbones,
    extract_head_weights,
    rename_final_norm,
)
from mmwin.checkpoints.function_settings import read_function_settings
from mmwin.checkpoints.io import (
    META_FIELD,
    CheckpointSource,
    StateDict,
    parse_meta,
    read_checkpoint,
)
from mmwin.checkpoints.metadata import CheckpointMetadata, parse_checkpoint_metadata
from mmwin.checkpoints.migration import SETTINGS_KEY
from mmwin.errors import InvalidArgumentError, MmwinError
from mmwin.ops.attention import get_relative_position_index
from mmwin.utils.output_ownership import create_output_file

#: The entries of `dataset_meta` that docs/weights.md lists. Any other may describe private data.
PUBLISHED_FIELDS = (
    "classes",
    "palette",
    "score_thr",
    "white_level",
    "mask_legend",
    "reduce_zero_label",
    "image_size",
)


def convert_checkpoint(
    source: CheckpointSource, target: CheckpointSource, *, keep_config: bool = False
) -> int:
    """Write the weights and class names of a checkpoint to a new file.

    Args:
        source: A path, a URL or `hf://owner/name`.
        target: The file to create. A `.safetensors` file uses mmwin's keys. A `.pth` file uses the
            format of OpenMMLab's Swin.
        keep_config: Whether to include the config, which names paths on the training machine.

    Returns:
        The number of tensors written.
    """
    target = Path(target).expanduser()
    is_upstream_format = target.suffix.lower() == ".pth"
    if not is_upstream_format and target.suffix.lower() != ".safetensors":
        raise InvalidArgumentError(
            f"`target` must end in .safetensors, or in .pth for the upstream Swin, got {target}."
        )

    checkpoint = read_checkpoint(source)
    backbones = detect_backbones(checkpoint["state_dict"])
    metadata = parse_checkpoint_metadata(checkpoint, source)
    # A backbone with replaced layers, as with LoRA, matches no format but loads with its config.
    if not backbones and (is_upstream_format or not metadata.config_text):
        raise MmwinError(f"{source} holds no Swin, CSWin or Uformer in a known layout.")
    if is_upstream_format and (
        other_families := {backbone.format.family for backbone in backbones} - {"swin"}
    ):
        raise MmwinError(
            f"{source} holds a {FAMILIES[other_families.pop()]}, which OpenMMLab does not have. "
            f"Write {target.with_suffix('.safetensors')} instead."
        )
    if keep_config and not metadata.config_text:
        raise InvalidArgumentError(f"{source} holds no config to keep. Omit `keep_config`.")

    state = _remap_state_dict(checkpoint["state_dict"], backbones)
    meta = _serialize_published_meta(metadata, backbones, keep_config)
    with create_output_file(target) as temporary_path:
        if is_upstream_format:
            temporary_path.write_bytes(_serialize_for_upstream_swin(state, meta))
        else:
            temporary_path.write_bytes(
                safetensors.torch.save(state, {"format": "pt", META_FIELD: meta})
            )
    return len(state)


def _remap_state_dict(source_state: StateDict, backbones: list[DetectedBackbone]) -> StateDict:
    """Return the weights under the keys of an OpenMMLab model, with no shared storage."""
    state = extract_head_weights(source_state, backbones)
    for backbone in backbones:
        prefix = _get_target_prefix(backbone, backbones)
        state |= {
            prefix + k: v
            for k, v in rename_final_norm(backbone.extract_weights(source_state)).items()
        }
    return {k: v.detach().clone(memory_format=torch.contiguous_format) for k, v in state.items()}


def _get_target_prefix(backbone: DetectedBackbone, backbones: list[DetectedBackbone]) -> str:
    # A prefix such as `detector.backbone.` belongs to an enclosing model, which requires it.
    keeps_prefix = len(backbones) > 1 or backbone.prefix.endswith("backbone.")
    return backbone.prefix if keeps_prefix else "backbone."


def _serialize_published_meta(
    metadata: CheckpointMetadata, backbones: list[DetectedBackbone], keep_config: bool
) -> str:
    """Return, as JSON, `PUBLISHED_FIELDS`, the backbones' settings and the optional config."""
    fields = {key: value for key, value in metadata.dataset_meta.items() if key in PUBLISHED_FIELDS}
    meta: dict[str, object] = {"dataset_meta": fields, "cfg": keep_config and metadata.config_text}
    if keep_config or not backbones:  # A new record would prevent the migration of an old config.
        meta[SETTINGS_KEY] = metadata.meta.get(SETTINGS_KEY)
    else:
        meta[SETTINGS_KEY] = {
            _get_target_prefix(backbone, backbones): settings
            for backbone in backbones
            if (settings := read_function_settings(metadata, backbone))
        }
    return json.dumps({k: v for k, v in meta.items() if v}, default=lambda array: array.tolist())


def _serialize_for_upstream_swin(state: StateDict, meta: str) -> memoryview:
    """Return a PyTorch file with the upstream Swin's `relative_position_index` buffers added."""
    indices = {}
    for key, table in state.items():
        if key.endswith("w_msa.relative_position_bias_table"):
            window_size = (isqrt(len(table)) + 1) // 2
            index = get_relative_position_index(window_size, window_size, table.device).view(
                window_size**2, window_size**2
            )
            indices[key.removesuffix("bias_table") + "index"] = index
    buffer = io.BytesIO()  # PyTorch's file writer does not report a full disk as an OSError.
    torch.save({"state_dict": state | indices, "meta": parse_meta(meta)}, buffer)
    return buffer.getbuffer()

"""Load a checkpoint's weights into a model and log one summary, or raise on a mismatch."""

import logging
import re
from collections import OrderedDict
from dataclasses import replace
from typing import Any

from mmengine.logging import print_log
from mmengine.model import BaseTTAModel, is_model_wrapper
from torch import nn

from mmwin.checkpoints.diagnostics import (
    describe_architecture,
    find_shape_mismatches,
    format_mismatches,
    format_module_names,
)
from mmwin.checkpoints.formats import (
    FAMILIES,
    DetectedBackbone,
    detect_backbones,
    extract_head_weights,
    find_output_norm_stages,
    infer_depths,
    rename_final_norm,
)
from mmwin.checkpoints.function_settings import (
    ORIGINAL_MASK_KEY,
    find_setting_differences,
    read_function_settings,
)
from mmwin.checkpoints.io import Checkpoint, CheckpointSource, StateDict, read_checkpoint
from mmwin.checkpoints.metadata import CheckpointMetadata, parse_checkpoint_metadata
from mmwin.checkpoints.resize import resize_parameter
from mmwin.errors import InvalidArgumentError, MmwinError, format_items

# Output norms and the mask token of masked pre-training do not distinguish architectures.
_OPTIONAL_KEY_PATTERN = re.compile(r"norm\d?\.|(.*\.)?mask_token$")
# Layers that a model may add to a pretrained backbone.
_ADDED_KEY_PATTERN = re.compile(r"absolute_pos_embed$|stages\.\d+\.global_block\.")
_TRAINING_ONLY_KEY_PATTERN = re.compile(r"(^|\.)(auxiliary_head|dn_query_generator|loss_\w+)\.")


def load_weights(
    model: nn.Module,
    source: CheckpointSource,
    *,
    checkpoint: Checkpoint | None = None,
    prefix: str | None = None,
    fine_tuning: bool = False,
) -> Checkpoint:
    """Load a checkpoint into an mmwin backbone, or into a model that contains one.

    Args:
        model: The model to update. Its backbone must match the checkpoint.
        source: A path, a URL or `hf://owner/name`.
        checkpoint: The result of `read_checkpoint(source)`, if it has already been read.
        prefix: Load only the keys that start with this prefix.
        fine_tuning: If True, heads that do not match keep their initial values. Otherwise they must
            match.

    Returns:
        The checkpoint.
    """
    checkpoint = checkpoint or read_checkpoint(source)
    state = checkpoint["state_dict"]
    if prefix:
        prefix = prefix.rstrip(".") + "."
        prefixed_state = {
            k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)
        }
        if not prefixed_state:
            raise InvalidArgumentError(
                f"{source} has no keys that start with {prefix!r}, only "
                f"{format_module_names(state)}. Omit `prefix`: the backbone is detected without it."
            )
        state = prefixed_state
    metadata = parse_checkpoint_metadata(checkpoint, source)
    StateDictLoader(model, state, metadata, fine_tuning, prefix or "").load()
    return checkpoint


def find_mmwin_backbones(model: nn.Module) -> dict[str, Any]:
    """Return each mmwin Swin, CSWin and Uformer in `model`, by its state dict prefix."""
    return {
        name and f"{name}.": module
        for name, module in model.named_modules()
        if getattr(type(module), "family", None) in FAMILIES
    }


def get_full_state_dict(model: nn.Module) -> StateDict:
    """Return the state dict, including frozen weights that a wrapper such as LoRA's omits."""
    state = model.state_dict()
    if any(module._state_dict_hooks for module in model.modules()):
        for name, module in model.named_modules():
            module_state: StateDict = {}
            module._save_to_state_dict(module_state, name and f"{name}.", keep_vars=False)
            state.update({key: tensor for key, tensor in module_state.items() if key not in state})
    return state


class StateDictLoader:
    """Remaps a checkpoint's weights to a model's keys, in `state`, and then loads them."""

    def __init__(
        self,
        model: Any,
        source_state: StateDict,
        metadata: CheckpointMetadata,
        fine_tuning: bool,
        removed_prefix: str = "",
    ) -> None:
        """`removed_prefix` precedes the keys of `source_state` in the file."""
        while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
            model = model.module
        self.model, self.source, self.fine_tuning = model, metadata.source, fine_tuning
        self.expected = get_full_state_dict(model)
        self.adaptations: list[str] = []
        self.source_backbones: dict[str, DetectedBackbone] = {}
        self.state: StateDict = OrderedDict()

        for prefix, backbone in find_mmwin_backbones(model).items():
            if self._has_adapter_weights(source_state, prefix, backbone):
                continue  # Its keys need no remapping, like those of the heads.
            self.source_backbones[prefix] = self._select_backbone(
                source_state, prefix, backbone.family
            )
            backbone_state = self._adapt_state_dict(
                self.source_backbones[prefix].extract_weights(source_state), backbone
            )
            self.state.update({prefix + key: tensor for key, tensor in backbone_state.items()})
            detected = self.source_backbones[prefix]
            detected = replace(detected, prefix=removed_prefix + detected.prefix)
            self._check_function_settings(read_function_settings(metadata, detected), backbone)
        head_state = extract_head_weights(
            source_state, self.source_backbones.values(), keep=self.expected
        )
        self.shape_mismatches = find_shape_mismatches(head_state, self.expected)
        self.state.update({k: v for k, v in head_state.items() if k not in self.shape_mismatches})
        self.state._metadata = getattr(source_state, "_metadata", {})  # type: ignore[attr-defined]

    def load(self, strict: bool = False) -> None:
        """Copy `state` into the model and log a summary, or raise if required keys are missing."""
        missing_keys, unexpected_keys = self.model.load_state_dict(self.state, strict=False)
        missing_keys = [key for key in missing_keys if not key.endswith("num_batches_tracked")]
        # A standalone backbone has no heads that depend on its output norms.
        allows_missing_keys = self.fine_tuning or "" in self.source_backbones
        required_keys = [
            key
            for key in missing_keys
            if strict or not (allows_missing_keys or _TRAINING_ONLY_KEY_PATTERN.search(key))
        ]
        if required_keys or (strict and unexpected_keys):
            shape_mismatches = [
                self.shape_mismatches[key] for key in required_keys if key in self.shape_mismatches
            ]
            absent_keys = [key for key in required_keys if key not in self.shape_mismatches]
            details = format_mismatches(
                shape_mismatches, absent_keys, unexpected_keys, self.state, self.expected
            )
            raise MmwinError(
                f"{self.source} lacks weights that this model requires: {details}. "
                "Use the config and the classes it was trained with. "
                "To fine-tune it, train with it as `load_from`."
            )
        notes = {
            "adapted": ", ".join(dict.fromkeys(self.adaptations)),
            "left at initial values": format_module_names(missing_keys, self.expected),
            "shape mismatches": format_items(self.shape_mismatches, 4),
            "not used": format_module_names(unexpected_keys, self.state),
        }
        formats = (
            "; ".join(dict.fromkeys(map(str, self.source_backbones.values()))) or "keys unchanged"
        )
        loaded_count = len(self.state) - len(unexpected_keys)
        print_log(
            f"Loaded {loaded_count} tensors from {self.source} ({formats})"
            + "".join(f"; {label}: {text}" for label, text in notes.items() if text),
            logger="current",
        )

    def _check_function_settings(self, trained: dict[str, Any], backbone: Any) -> None:
        """Report the `trained` settings with which `backbone` would compute another function.

        Fine-tuning and ablations change them on purpose, so a difference is a warning.
        """
        if differences := find_setting_differences(trained, dict(backbone.function_settings)):
            print_log(
                f"{self.source} was trained with {', '.join(differences)}, so this "
                f"{type(backbone).__name__} computes another function with its weights. "
                "To reproduce it, give the backbone the trained values.",
                "current",
                logging.WARNING,
            )
        if trained.get(ORIGINAL_MASK_KEY):
            message = (
                f"{self.source} has the layout of the authors' concat_cross Uformer, whose code "
                "misaligns the position bias and the mask with the keys. mmwin aligns them, so "
                "these weights give other outputs until they are fine-tuned"
            )
            if not self.fine_tuning and backbone is not self.model:
                raise MmwinError(f"{message}. Train with the file as `load_from` first.")
            print_log(f"{message}.", "current", logging.WARNING)

    def _has_adapter_weights(self, source_state: StateDict, prefix: str, backbone: Any) -> bool:
        """Return whether `backbone` has adapter layers, as with LoRA, that the file also has."""
        expected = {key: tensor for key, tensor in self.expected.items() if key.startswith(prefix)}
        matching_keys = {
            key
            for key in expected
            if key in source_state and source_state[key].shape == expected[key].shape
        }
        if matching_keys == expected.keys():
            return not any(detected.prefix == prefix for detected in detect_backbones(source_state))
        if (
            matching_keys and matching_keys == self.model.state_dict().keys() & expected.keys()
        ):  # adapters only
            if backbone.is_init and backbone.init_cfg:
                return True
            raise MmwinError(
                f"{self.source} holds only the adapters of its backbone. Pass the config that it "
                "was trained with, whose init_cfg names the frozen weights."
            )
        return False

    def _select_backbone(self, state: StateDict, prefix: str, family: str) -> DetectedBackbone:
        """Return the backbone in `state` to load into the model's backbone at `prefix`."""
        detected = detect_backbones(state)
        candidates = [candidate for candidate in detected if candidate.format.family == family]
        candidates = [
            candidate for candidate in candidates if candidate.prefix == prefix
        ] or candidates
        if len(candidates) > 1:
            prefixes = ", ".join(repr(candidate.prefix) for candidate in candidates)
            raise MmwinError(
                f"{self.source} holds several {FAMILIES[family]} networks. Choose one with "
                f"`prefix` in `init_cfg`: {prefixes}."
            )
        if not candidates:
            contents = (
                f"other weights ({detected[0]})"
                if detected
                else f"only {format_module_names(state)}"
            )
            raise MmwinError(
                f"{self.source} holds no {FAMILIES[family]} in a known layout, but {contents}. "
                f"Pass {FAMILIES[family]} weights, or the config that belongs to this file."
            )
        return candidates[0]

    def _adapt_state_dict(self, state: StateDict, backbone: nn.Module) -> StateDict:
        """Resize `state` for `backbone`, or raise if it belongs to another architecture."""
        expected = backbone.state_dict()
        if find_output_norm_stages(expected) == {len(infer_depths(state)) - 1}:
            state = rename_final_norm(state)
        for key in find_shape_mismatches(state, expected):
            if resized := resize_parameter(key, state[key], expected[key].shape, backbone):
                state[key], adaptation = resized
                self.adaptations.append(adaptation)

        shape_mismatches = find_shape_mismatches(state, expected).values()
        absent_keys = [k for k in expected if k not in state and not _ADDED_KEY_PATTERN.match(k)]
        # A model may have fewer stages than the checkpoint.
        unexpected_keys = [
            k
            for k in state
            if k not in expected and _get_stage_index(k) < len(infer_depths(expected))
        ]
        absent_keys, unexpected_keys = (
            [k for k in keys if not _OPTIONAL_KEY_PATTERN.match(k)]
            for keys in (absent_keys, unexpected_keys)
        )
        if shape_mismatches or absent_keys or unexpected_keys:
            details = format_mismatches(
                shape_mismatches, absent_keys, unexpected_keys, state, expected
            )
            raise MmwinError(
                f"{self.source} does not match this {type(backbone).__name__}: {details}. "
                f"The file has {describe_architecture(state)}; "
                f"the model has {describe_architecture(expected)}. "
                "Change the model's arguments or use a checkpoint that matches them."
            )
        return state


def _get_stage_index(key: str) -> int:
    """Return the index of the stage that needs `key`, or -1. Downsampling counts as the next."""
    match = re.match(r"stages\.(\d+)\.(downsample)?", key)
    return int(match[1]) + bool(match[2]) if match else -1

"""The state dict formats of published Swin, CSWin and Uformer weights, and their remapping."""

import re
from collections.abc import Callable, Collection, Container, Iterable
from dataclasses import dataclass

import torch

from mmwin.checkpoints.io import StateDict

RenameRule = tuple[str, str | Callable[[re.Match[str]], str]]

FAMILIES = {"swin": "Swin", "cswin": "CSWin", "uformer": "Uformer"}
DERIVED_BUFFERS = ("relative_position_index", "attn_mask")


@dataclass(frozen=True)
class StateDictFormat:
    """One naming convention for a backbone's state dict.

    Attributes:
        name: The publisher or library, for log messages.
        family: A key of `FAMILIES`.
        marker_pattern: Matches a key that identifies the format.
        renames: Applied to every key, in order. Tensors whose keys then end in `#0`, `#1`, ... are
            concatenated. A classifier's final norm is renamed to `norm`.
        reorders_patch_merging: Whether patch merging's inputs are in (dx, dy, channel) order.
        root_pattern: Distinguishes the backbone's keys from other keys with the same prefix.
    """

    name: str
    family: str
    marker_pattern: str
    renames: tuple[RenameRule, ...] = ()
    reorders_patch_merging: bool = False
    root_pattern: str = ""

    def remap_state_dict(self, state: StateDict) -> StateDict:
        """Return one backbone's tensors with mmwin's keys and channel order."""
        parts: dict[str, dict[str, torch.Tensor]] = {}
        for key, tensor in state.items():
            if key.endswith(DERIVED_BUFFERS):
                continue
            for pattern, replacement in self.renames:
                key = re.sub(pattern, replacement, key)
            if self.reorders_patch_merging and ".downsample." in key:
                tensor = _reorder_patch_merging_channels(tensor)
            key, _, position = key.partition("#")
            parts.setdefault(key, {})[position] = tensor
        return {
            key: part[""] if "" in part else torch.cat([part[i] for i in sorted(part)])
            for key, part in parts.items()
        }


def _reorder_patch_merging_channels(tensor: torch.Tensor) -> torch.Tensor:
    """Reorder patch merging's inputs from (dx, dy, channel) to OpenMMLab's (channel, dy, dx)."""
    return tensor.unflatten(-1, (2, 2, -1)).transpose(-1, -3).flatten(-3)


_MLP: tuple[RenameRule, ...] = (
    (r"\.(mlp\.fc1|mlp\.0|intermediate\.dense)\.", ".ffn.layers.0.0."),
    (r"\.(mlp\.fc2|mlp\.3|output\.dense)\.", ".ffn.layers.1."),
)
_SWIN_BLOCK: tuple[RenameRule, ...] = (*_MLP, (r"\.attn\.", ".attn.w_msa."))
_MICROSOFT_SWIN: tuple[RenameRule, ...] = (
    (r"^patch_embed\.proj\.", "patch_embed.projection."),
    (r"^layers[._]", "stages."),
    *_SWIN_BLOCK,
)
_TIMM_SWIN: tuple[RenameRule, ...] = (
    (r"^layers[._](\d+)\.downsample", lambda m: f"layers.{int(m[1]) - 1}.downsample"),
    *_MICROSOFT_SWIN,
)
_TORCHVISION_SWIN: tuple[RenameRule, ...] = (
    (r"^features\.0\.0\.", "patch_embed.projection."),
    (r"^features\.0\.2\.", "patch_embed.norm."),
    (r"^features\.([1357])\.", lambda m: f"stages.{int(m[1]) // 2}.blocks."),
    (r"^features\.([246])\.", lambda m: f"stages.{int(m[1]) // 2 - 1}.downsample."),
    *_SWIN_BLOCK,
)
_TRANSFORMERS_SWIN: tuple[RenameRule, ...] = (
    (r"^swin\.", ""),  # on all, some or none of the keys, by class and version
    (r"^embeddings\.position_embeddings", "absolute_pos_embed"),
    (r"^embeddings\.(patch_embeddings\.)?", "patch_embed."),
    (r"^encoder\.layers\.", "stages."),
    (r"\.layernorm_before\.", ".norm1."),
    (r"\.layernorm_after\.", ".norm2."),
    (r"\.attention\.(?:self\.query|q_proj)\.(\w+)", r".attn.qkv.\1#0"),
    (r"\.attention\.(?:self\.key|k_proj)\.(\w+)", r".attn.qkv.\1#1"),
    (r"\.attention\.(?:self\.value|v_proj)\.(\w+)", r".attn.qkv.\1#2"),
    (r"\.attention\.(output\.dense|o_proj)\.", ".attn.proj."),
    (r"\.attention\.(self|relative_position_bias)\.", ".attn."),
    (r"^layernorm\.", "norm."),
    (r"^hidden_states_norms\.stage(\d)", lambda m: f"norm{int(m[1]) - 1}"),
    *_SWIN_BLOCK,
)
_MICROSOFT_CSWIN: tuple[RenameRule, ...] = (
    (r"^stage1_conv_embed\.0\.", "patch_embed.projection."),
    (r"^stage1_conv_embed\.2\.", "patch_embed.norm."),
    (r"^stage(\d)\.", lambda m: f"stages.{int(m[1]) - 1}.blocks."),
    (r"^merge(\d)\.", lambda m: f"stages.{int(m[1]) - 1}.downsample."),
    (r"^norm(\d)\.", lambda m: f"norm{int(m[1]) - 1}."),
    (r"\.downsample\.conv\.", ".downsample.projection."),
    (r"\.(qkv|proj)\.", r".attn.\1."),
    (r"\.attns\.(\d)\.get_v\.", r".attn.lepe.\1."),
    *_MLP,
)
_UFORMER: tuple[RenameRule, ...] = (
    (r"^(input_proj|output_proj)\.proj\.0\.", r"\1."),
    (r"^dowsample_(\d)\.conv\.0\.", r"downsamples.\1."),  # The published keys have this typo.
    (r"^upsample_(\d)\.deconv\.0\.", r"upsamples.\1."),
    (r"^(encoder|decoder)layer_(\d)\.blocks\.", r"\1s.\2."),
    (r"^conv\.blocks\.", "bottleneck."),
    (r"\.modulator\.weight", ".attn.modulator"),
    (r"\.attn\.qkv\.to_q\.(\w+)", r".attn.qkv.\1#0"),
    (r"\.attn\.qkv\.to_kv\.(\w+)", r".attn.qkv.\1#1"),
    (r"\.mlp\.linear(\d)\.0\.", r".ffn.fc\1."),
    (r"\.mlp\.dwconv\.0\.", ".ffn.dwconv."),
)
_UFORMER_CROSS: tuple[RenameRule, ...] = (
    *_UFORMER,
    (r"\.cross_attn\.qkv\.to_", ".cross_attn."),
    (r"^(decoders\..*)\.norm2\.", r"\1.norm_q."),
    (r"\.norm3\.", ".norm2."),
)
_UFORMER_CONCAT_CROSS: tuple[RenameRule, ...] = (
    *_UFORMER,
    (r"\.cross_attn\.(qkv\.to_)?", ".attn."),
)

ORIGINAL_CONCAT_CROSS = StateDictFormat(
    "official",
    "uformer",
    r"decoderlayer_0\.blocks\.0\.cross_attn\.qkv\.to_qkv\.weight",
    _UFORMER_CONCAT_CROSS,
)

# The first format whose `marker_pattern` matches is used, so specific formats precede general ones.
LAYOUTS = (
    StateDictFormat("OpenMMLab", "swin", r"stages\.0\.blocks\.0\.attn\.w_msa\.qkv\.weight"),
    StateDictFormat(
        "transformers",
        "swin",
        r"(?:swin\.)?encoder\.layers\.0\.blocks\.0\.layernorm_before\.weight",
        _TRANSFORMERS_SWIN,
        reorders_patch_merging=True,
        root_pattern=r"(swin|embeddings|encoder|layernorm|hidden_states_norms)\.",
    ),
    StateDictFormat(
        "torchvision",
        "swin",
        r"features\.1\.0\.attn\.relative_position_bias_table",
        _TORCHVISION_SWIN,
        reorders_patch_merging=True,
    ),
    StateDictFormat(
        "Microsoft",  # Also used by timm before 0.9.
        "swin",
        r"layers\.0\.downsample\.reduction\.weight",
        _MICROSOFT_SWIN,
        reorders_patch_merging=True,
    ),
    StateDictFormat(
        "timm",
        "swin",
        r"layers[._]0\.blocks\.0\.attn\.relative_position_bias_table",
        _TIMM_SWIN,
        reorders_patch_merging=True,
    ),
    StateDictFormat("mmwin", "cswin", r"stages\.0\.blocks\.0\.attn\.qkv\.weight"),
    StateDictFormat("Microsoft", "cswin", r"stage1_conv_embed\.0\.weight", _MICROSOFT_CSWIN),
    StateDictFormat("mmwin", "uformer", r"encoders\.0\.0\.ffn\.dwconv\.weight"),
    StateDictFormat(
        "official", "uformer", r"decoderlayer_0\.blocks\.0\.norm3\.weight", _UFORMER_CROSS
    ),
    ORIGINAL_CONCAT_CROSS,
    StateDictFormat("official", "uformer", r"dowsample_0\.conv\.0\.weight", _UFORMER),
)


@dataclass(frozen=True)
class DetectedBackbone:
    """A backbone in a checkpoint: the keys that start with `prefix`, named as in `format`."""

    format: StateDictFormat
    prefix: str

    def __str__(self) -> str:
        return f"{FAMILIES[self.format.family]}, {self.format.name} layout"

    def extract_weights(self, state: StateDict) -> StateDict:
        """Return this backbone's tensors from `state`, remapped to mmwin's format."""
        source_weights = {
            k.removeprefix(self.prefix): v for k, v in state.items() if self.contains_key(k)
        }
        backbone = self.format.remap_state_dict(source_weights)
        has_classifier = any(map(_CLASSIFIER_KEY_PATTERN.fullmatch, state))
        if has_classifier and find_output_norm_stages(backbone) == {
            len(infer_depths(backbone)) - 1
        }:
            # mmpretrain names a classifier's final norm like a stage's output norm.
            return {re.sub(r"^norm\d\.", "norm.", key): v for key, v in backbone.items()}
        return backbone

    def contains_key(self, key: str) -> bool:
        match = re.match(re.escape(self.prefix) + self.format.root_pattern, key)
        return bool(match) and not _CLASSIFIER_KEY_PATTERN.fullmatch(key)


_CLASSIFIER_KEY_PATTERN = re.compile(r"^(?:head|head\.fc|classifier)\.(weight|bias)$")


def detect_backbones(keys: Iterable[str]) -> list[DetectedBackbone]:
    """Return every Swin, CSWin and Uformer among a checkpoint's `keys`, under any prefix."""
    lines = "\n".join(keys)
    backbones: list[DetectedBackbone] = []
    for state_dict_format in LAYOUTS:
        for prefix in re.findall(
            rf"^(|.+?\.){state_dict_format.marker_pattern}$", lines, re.MULTILINE
        ):
            if not any(prefix.startswith(other.prefix) for other in backbones):
                backbones.append(DetectedBackbone(state_dict_format, prefix))
    return backbones


def extract_head_weights(
    state: StateDict, backbones: Collection[DetectedBackbone], keep: Container[str] = ()
) -> StateDict:
    """Return the tensors of `state` that belong to none of `backbones`.

    A classifier's keys are renamed to mmpretrain's, unless they are in `keep`.
    """
    return {
        key if key in keep else _CLASSIFIER_KEY_PATTERN.sub(r"head.fc.\1", key): tensor
        for key, tensor in state.items()
        if not any(backbone.contains_key(key) for backbone in backbones)
    }


def find_output_norm_stages(keys: Iterable[str]) -> set[int]:
    """Return the indices of the stages that have an output norm."""
    return {int(match[1]) for key in keys if (match := re.match(r"norm(\d)\.", key))}


def rename_final_norm(state: StateDict) -> StateDict:
    """Rename a classifier's final norm to the output norm of the last stage."""
    last_stage = len(infer_depths(state)) - 1
    if last_stage in find_output_norm_stages(state):
        return state
    return {re.sub(r"^norm\.", f"norm{last_stage}.", key): tensor for key, tensor in state.items()}


def infer_depths(keys: Iterable[str]) -> list[int]:
    """Return the block count of each stage of a Swin or CSWin, from keys in mmwin's format."""
    blocks = {m.groups() for key in keys if (m := re.match(r"stages\.(\d+)\.blocks\.(\d+)", key))}
    stages = sorted({stage for stage, _ in blocks}, key=int)
    return [sum(stage == other for other, _ in blocks) for stage in stages]

"""Summarize how a checkpoint's state dict differs from the one that a model expects."""

from collections.abc import Collection, Iterable

from mmwin.checkpoints.formats import infer_depths
from mmwin.checkpoints.io import StateDict
from mmwin.checkpoints.resize import STEM_WEIGHT_KEYS
from mmwin.errors import format_items


def find_shape_mismatches(state: StateDict, expected: StateDict) -> dict[str, str]:
    """Return a description, by key, of each tensor whose shape differs from `expected`."""
    return {
        key: f"{key} is {list(tensor.shape)} in the file, {list(expected[key].shape)} in the model"
        for key, tensor in state.items()
        if key in expected and tensor.shape != expected[key].shape
    }


def format_mismatches(
    shape_mismatches: Collection[str],
    missing_keys: list[str],
    unexpected_keys: list[str],
    state: StateDict,
    expected: StateDict,
) -> str:
    """Return one line with `shape_mismatches` and the keys that the file or the model lacks."""
    problems = [
        format_items(shape_mismatches, limit=1),
        f"the file lacks {format_module_names(missing_keys, expected, limit=3)}"
        if missing_keys
        else "",
        f"the model lacks {format_module_names(unexpected_keys, state, limit=3)}"
        if unexpected_keys
        else "",
    ]
    return "; ".join(filter(None, problems))


def describe_architecture(state: StateDict) -> str:
    """Return the constructor arguments that can be inferred from a backbone's state dict."""
    embed_dims = next((state[key].shape[0] for key in STEM_WEIGHT_KEYS if key in state), "unknown")
    if depths := infer_depths(state):
        return f"embed_dims={embed_dims}, depths={depths}"
    names = "\n".join(state)
    skip = "cross" if "norm_q" in names else "concat_cross" if "norm_kv" in names else "concat"
    block_count = names.count("norm1.weight")
    modulator = "modulator" in names
    return f"embed_dims={embed_dims}, {block_count} blocks, {skip=}, {modulator=}"


def format_module_names(keys: Collection[str], all_keys: Iterable[str] = (), limit: int = 8) -> str:
    """Abbreviate `keys` to the outermost modules that contain no other key of `all_keys`."""

    def list_prefixes(key: str) -> list[str]:
        parts = key.split(".")
        return [".".join(parts[:end]) for end in range(1, len(parts) + 1)]

    partial_modules = {name for key in set(all_keys) - set(keys) for name in list_prefixes(key)}
    names = (
        next((name for name in list_prefixes(key) if name not in partial_modules), key)
        for key in keys
    )
    return format_items(dict.fromkeys(names), limit)

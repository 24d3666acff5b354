"""Read a checkpoint from a path, a URL or the Hugging Face Hub, without executing its code."""

import hashlib
import json
import pickle
import re
import sys
from collections import OrderedDict
from collections.abc import Mapping
from http.client import HTTPException
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

import safetensors
import torch
from mmengine.dist import barrier, get_local_rank
from mmengine.runner import CheckpointLoader

from mmwin.compat import unpickling
from mmwin.errors import InvalidArgumentError, MmwinError, get_first_line
from mmwin.utils.output_ownership import write_atomically

CheckpointSource = str | PathLike[str]
Checkpoint = dict[str, Any]
StateDict = dict[str, torch.Tensor]

STATE_DICT_KEYS = ("state_dict_ema", "state_dict", "model")
"""The checkpoint entries that may contain the weights, in order of preference."""

HUB_FILES = ("model.safetensors", "pytorch_model.bin")
HUB_URL_PATTERN = re.compile(
    r"hf://([^/@]+/[^/@]+)(?:@(refs/pr/\d+|refs/convert/[^/]+|[^/]+))?(?:/(.+))?"
)
"""Captures the repository, revision and file. Any other revision writes a slash as `%2F`."""
META_FIELD = "mmwin.meta"
"""The field of a safetensors header that holds the checkpoint's `meta`, as JSON."""
ONNX_SIGNATURE = re.compile(rb"\x08[\x01-\x7f][\x12\x1a\x22\x28\x32\x3a]")
"""A serialized ModelProto starts with `ir_version`, then the tag of one of its fields 2 to 7."""


def read_checkpoint(
    source: CheckpointSource, map_location: Any = "cpu", *, mmap: bool = False
) -> Checkpoint:
    """Return a checkpoint's entries, which always include `state_dict` and `meta`.

    Args:
        source: A path, a URL or `hf://owner/name[@revision][/file]`.
        map_location: As in `torch.load`.
        mmap: Whether to memory-map a local file. The caller must then not retain its tensors.
    """
    load_function = CheckpointLoader._get_checkpoint_loader(str(source))
    options = {"mmap": mmap} if load_function is load_from_local else {}
    return normalize_checkpoint(load_function(str(source), map_location, **options), source)


def normalize_checkpoint(contents: object, source: CheckpointSource) -> Checkpoint:
    """Convert a file's `contents` to the format that `read_checkpoint` returns."""
    entries = dict(contents) if isinstance(contents, Mapping) else {}
    state_dict_key = next(
        (name for name in STATE_DICT_KEYS if isinstance(entries.get(name), Mapping)), None
    )
    weights, other_entries = (entries[state_dict_key], entries) if state_dict_key else (entries, {})
    state = OrderedDict(
        (re.sub(r"^(module\.|_orig_mod\.)+", "", str(key)), value)
        for key, value in weights.items()
        if isinstance(value, torch.Tensor)
    )
    if not state:
        raise MmwinError(
            f"{source} holds no weights: there are no tensors at its top level or under "
            f"{', '.join(STATE_DICT_KEYS)}. Save them with torch.save(model.state_dict(), FILE)."
        )
    state._metadata = getattr(weights, "_metadata", {})  # type: ignore[attr-defined]
    return {**other_entries, "state_dict": state, "meta": other_entries.get("meta") or {}}


def parse_meta(text: str) -> dict[str, Any]:
    """Parse a checkpoint's `meta` from JSON. Colors become tuples, which MMEngine requires."""
    meta = json.loads(text)
    dataset_meta = meta.get("dataset_meta", {})
    if isinstance(dataset_meta.get("palette"), list):
        dataset_meta["palette"] = [tuple(color) for color in dataset_meta["palette"]]
    return meta


def load_from_local(source: str, map_location: Any = "cpu", mmap: bool = False) -> Any:
    """Read a PyTorch or safetensors file, whatever its suffix."""
    path = Path(source).expanduser()
    if not path.is_file():
        problem = "is a directory" if path.is_dir() else "does not exist"
        raise CheckpointNotFoundError(
            f"The checkpoint {source} {problem}. Pass a file, a URL or hf://owner/name."
        )
    return _read_file(path, source, map_location, mmap)


def load_from_http(url: str, map_location: Any = "cpu") -> Any:
    """Read a file from the cache, downloading it once per machine."""
    cache_directory = Path(torch.hub.get_dir(), "checkpoints")
    name = Path(urlparse(url).path).name
    # Many URLs end in the same name, such as latest.pth.
    path = cache_directory / f"{hashlib.sha256(url.encode()).hexdigest()[:12]}-{name}"
    if get_local_rank() > 0:
        barrier()
    try:
        if not path.is_file():
            _download_checkpoint(url, path)
    except (OSError, HTTPException, ValueError) as error:
        if not _matches_filename_hash(cache_directory / name):  # PyTorch's cache path for `url`
            raise MmwinError(
                f"Cannot download {url}: {error}. Check the URL, or download the file manually "
                f"and save it as {path}, or pass its path (mmwin train: --pretrained PATH, "
                "or --pretrained none)."
            ) from error
        path = cache_directory / name
    if get_local_rank() == 0:
        barrier()
    return _read_file(path, str(path), map_location)


def load_from_hub(source: str, map_location: Any = "cpu") -> Any:
    """Read `hf://owner/name[@revision][/file]`."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import EntryNotFoundError, LocalEntryNotFoundError

    match = HUB_URL_PATTERN.fullmatch(source.rstrip("/"))
    if not match:
        raise InvalidArgumentError(
            f"{source} is not of the form hf://owner/name[@revision][/file]."
        )
    repository, revision, file = match.groups()
    names = [file] if file else HUB_FILES
    download_error: Exception | None = None
    for name in names:
        try:
            path = hf_hub_download(repository, name, revision=revision and unquote(revision))
        except LocalEntryNotFoundError as error:  # Offline, a later name may be in the cache.
            download_error = download_error or error
        except EntryNotFoundError:
            continue
        except Exception as error:  # Its errors share no base class.
            download_error = error
            break
        else:
            return _read_file(Path(path), source, map_location)
    if download_error:
        raise MmwinError(
            f"Cannot download {source}: {get_first_line(download_error)} "
            "Check the name and your access, or download the file manually and pass its path."
        ) from download_error
    raise MmwinError(f"{source} has no {' or '.join(names)}. Name the file: hf://{repository}/FILE")


class CheckpointNotFoundError(MmwinError, FileNotFoundError):
    """A checkpoint path is not a file."""


def _matches_filename_hash(path: Path) -> bool:
    """Return whether the file's name contains a prefix of its SHA-256, as in OpenMMLab's zoo."""
    match = re.search(r"-([0-9a-f]{8,})\.", path.name)
    if not match or not path.is_file():
        return False
    return hashlib.sha256(path.read_bytes()).hexdigest().startswith(match[1])


def _download_checkpoint(url: str, path: Path) -> None:
    """Download `url`, and move it to `path` only if it is a readable checkpoint."""
    with write_atomically(path) as temporary_path:
        torch.hub.download_url_to_file(url, str(temporary_path), progress=sys.stderr.isatty())
        _read_file(temporary_path, url, "cpu")


def _read_file(path: Path, source: str, map_location: Any, mmap: bool = False) -> Any:
    try:
        with path.open("rb") as file:
            header = file.read(64)
    except OSError as error:
        raise MmwinError(f"Cannot open {source}: {error.strerror}.") from error
    try:
        if header[8:9] == b"{":  # eight bytes of length, then a JSON header
            return _read_safetensors(path)
        return unpickling.load(path, map_location or "cpu", mmap and header.startswith(b"PK"))
    except Exception as error:  # A corrupt pickle can raise any exception.
        raise MmwinError(f"{source} {_describe_read_error(header, error)}") from error


def _read_safetensors(path: Path) -> Checkpoint:
    with safetensors.safe_open(path, framework="pt") as file:
        state = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        meta = (file.metadata() or {}).get(META_FIELD)
    return {"state_dict": state, "meta": parse_meta(meta)} if meta else state


def _describe_read_error(header: bytes, error: Exception) -> str:
    """Return the cause of `error` and a hint, for a file that starts with `header`."""
    if not header:
        return "is empty. Download or copy it again."
    if header.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return "is a web page, not a checkpoint. Download the file by its direct link."
    if header.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not a checkpoint. Run `git lfs pull` in its repository."
    if ONNX_SIGNATURE.match(header):
        return (
            "is an ONNX file, not a checkpoint. Pass the checkpoint that it was exported from. "
            "Only `mmwin predict` and `mmwin test` take an ONNX file, by a local path *.onnx."
        )
    if isinstance(error, MemoryError) or re.search("CUDA|MPS|allocate memory", str(error)):
        cause = get_first_line(error) or "there is not enough memory"
        return f"cannot be loaded on the device ({cause}). Free its memory, or run `mmwin doctor`."
    if "TorchScript" in str(error):
        return "is a TorchScript program, not a checkpoint. Save the model's state_dict() instead."
    if isinstance(error, pickle.UnpicklingError) and (
        match := re.search(r"GLOBAL (\S+)|the attribute ('.*?')", str(error))
    ):
        return (
            f"is rejected: reading it would run code ({match[1] or match[2]}). If you trust it, "
            "open it with torch.load(FILE, weights_only=False) and save only its state dict."
        )
    return f"is truncated, corrupt or not a checkpoint ({type(error).__name__}). Download it again."

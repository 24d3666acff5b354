"""Reading checkpoints from files and URLs, and the error for each type of invalid file."""

import argparse
import hashlib
import io
import os
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
import safetensors.torch
import torch

from mmwin.checkpoints import read_checkpoint
from mmwin.errors import MmwinError

WEIGHTS = {"fc.weight": torch.arange(600.0).view(20, 30)}
OTHER_WEIGHTS = {"fc.weight": torch.zeros(20, 30)}
WEB_PAGE = b"\n<!DOCTYPE html><html><body>Sign in to continue</body></html>"


def serialize_checkpoint(contents, **options):
    buffer = io.BytesIO()
    torch.save(contents, buffer, **options)
    return buffer.getvalue()


def assert_reads(source, expected=WEIGHTS):
    torch.testing.assert_close(dict(read_checkpoint(source)["state_dict"]), expected)


@pytest.mark.parametrize(
    "data",
    [
        serialize_checkpoint(WEIGHTS),
        serialize_checkpoint(WEIGHTS, _use_new_zipfile_serialization=False),
        serialize_checkpoint({"model": WEIGHTS, "epoch": 3}),
        serialize_checkpoint({"state_dict": {"module.fc.weight": WEIGHTS["fc.weight"]}}),
        serialize_checkpoint(
            {
                "state_dict": OTHER_WEIGHTS,
                "state_dict_ema": WEIGHTS,
                "args": argparse.Namespace(lr=1),
            }
        ),
        safetensors.torch.save(WEIGHTS),
    ],
    ids=["bare", "before-torch-1.6", "model", "data-parallel", "ema-first", "safetensors"],
)
def test_read_checkpoint_accepts_each_container(tmp_path, data):
    path = tmp_path / "mes poids é.PTH"
    path.write_bytes(data)
    assert_reads(path)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_read_checkpoint_keeps_dtypes_and_shared_storage_in_legacy_format(tmp_path, device):
    base = torch.randn(4, 6, generator=torch.Generator().manual_seed(0))
    weights = dict(base=base, view=base.t()[1:], empty=base.new_empty(0, 3), count=torch.tensor(7))
    weights |= {str(dtype): base.to(dtype) for dtype in (torch.half, torch.bfloat16, torch.bool)}
    path = tmp_path / "published.pth"
    path.write_bytes(serialize_checkpoint(weights, _use_new_zipfile_serialization=False))
    actual = dict(read_checkpoint(path, device)["state_dict"])
    torch.testing.assert_close(
        actual, {k: v.to(device) for k, v in weights.items()}, rtol=0, atol=0
    )
    assert actual["view"].data_ptr() - actual["base"].data_ptr() == 4


def test_read_checkpoint_accepts_yacs_config(tmp_path, monkeypatch):
    node_class = type("CfgNode", (dict,), {"__module__": "yacs.config"})
    config = node_class(MODEL=node_class(NAME="swin_tiny"))
    vars(config).update(__immutable__=True, __deprecated_keys__=set(), __renamed_keys__={})
    with monkeypatch.context() as patch:
        for module in ("yacs", "yacs.config"):
            patch.setitem(sys.modules, module, SimpleNamespace(CfgNode=node_class))
        torch.save(dict(model=WEIGHTS, config=config, max_accuracy=81.2), tmp_path / "swin.pth")
    assert_reads(tmp_path / "swin.pth")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (WEB_PAGE, "is a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"Not Found", "not a checkpoint"),
        (serialize_checkpoint(WEIGHTS)[:-100], "truncated"),
        (serialize_checkpoint(WEIGHTS, _use_new_zipfile_serialization=False)[:-100], "truncated"),
        (safetensors.torch.save(WEIGHTS)[:-100], "truncated"),
        (serialize_checkpoint({"epoch": 3}), "holds no weights"),
        (serialize_checkpoint([1, 2]), "holds no weights"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_checkpoint_reports_path_and_cause_for_invalid_file(tmp_path, data, cause):
    path = tmp_path / "wrong.pth"
    path.write_bytes(data)
    with pytest.raises(MmwinError, match=rf"wrong\.pth .*{cause}"):
        read_checkpoint(path)


def test_read_checkpoint_rejects_missing_file_and_directory(tmp_path):
    with pytest.raises(MmwinError, match=r"absent\.pth does not exist"):
        read_checkpoint(tmp_path / "absent.pth")
    with pytest.raises(FileNotFoundError, match="is a directory"):
        read_checkpoint(tmp_path)


@pytest.mark.parametrize("uses_zip_format", [True, False])
def test_read_checkpoint_rejects_executable_pickle(tmp_path, uses_zip_format):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = tmp_path / "code.pth"
    contents = {"state_dict": WEIGHTS, "extra": DirectoryCreator()}
    torch.save(contents, path, _use_new_zipfile_serialization=uses_zip_format)
    with pytest.raises(MmwinError, match=r"would run code .*mkdir"):
        read_checkpoint(path)
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    return tmp_path / "hub" / "checkpoints"


@pytest.fixture
def server(cache_directory, monkeypatch):
    """A local web server with the attributes `url` and `pages`, a dict from path to body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path not in http_server.pages:
                return self.send_error(404)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(http_server.pages[self.path])

        def log_message(self, *args):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as http_server:
        http_server.url, http_server.pages = f"http://127.0.0.1:{http_server.server_port}", {}
        threading.Thread(target=http_server.serve_forever, args=(0.01,), daemon=True).start()
        yield http_server
        http_server.shutdown()


def test_read_checkpoint_caches_urls_with_same_filename_separately(server):
    server.pages.update(
        {
            "/a/latest.pth": serialize_checkpoint(WEIGHTS),
            "/b/latest.pth": serialize_checkpoint(OTHER_WEIGHTS),
        }
    )
    for _ in ("downloaded", "cached"):
        assert_reads(f"{server.url}/a/latest.pth")
        assert_reads(f"{server.url}/b/latest.pth", OTHER_WEIGHTS)
        server.pages.clear()


@pytest.mark.parametrize(
    ("body", "cause"),
    [(None, "404"), (WEB_PAGE, "web page"), (serialize_checkpoint(WEIGHTS)[:500], "truncated")],
    ids=["absent", "page", "short"],
)
def test_read_checkpoint_does_not_cache_failed_download(server, cache_directory, body, cause):
    if body:
        server.pages["/swin.pth"] = body
    with pytest.raises(MmwinError, match=rf"{server.url}/swin\.pth.*{cause}"):
        read_checkpoint(f"{server.url}/swin.pth")
    assert list(cache_directory.iterdir()) == []


def test_read_checkpoint_uses_torch_cache_offline_only_if_hash_matches(server, cache_directory):
    cache_directory.mkdir(parents=True)
    hashed_name = f"swin-{hashlib.sha256(serialize_checkpoint(WEIGHTS)).hexdigest()[:8]}.pth"
    for name in (hashed_name, "swin.pth", "swin-0123abcd.pth"):
        (cache_directory / name).write_bytes(serialize_checkpoint(WEIGHTS))
    assert_reads(f"{server.url}/{hashed_name}")
    for name in ("swin.pth", "swin-0123abcd.pth"):
        with pytest.raises(MmwinError, match="Cannot download") as error_info:
            read_checkpoint(f"{server.url}/{name}")
        Path(re.search(r"save it as (.*), or pass", str(error_info.value))[1]).write_bytes(
            serialize_checkpoint(OTHER_WEIGHTS)
        )
        assert_reads(f"{server.url}/{name}", OTHER_WEIGHTS)


def test_read_checkpoint_resolves_hub_names(tmp_path, monkeypatch):
    torch.save(WEIGHTS, tmp_path / "file")
    available_files = {("me/old", "pytorch_model.bin", None), ("me/new", "runs/best.pth", "v2")}

    def download(repository, name, revision):
        if (repository, name, revision) not in available_files:
            raise huggingface_hub.utils.EntryNotFoundError("404")
        return tmp_path / "file"

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert_reads("hf://me/old")
    assert_reads("hf://me/new@v2/runs/best.pth")
    with pytest.raises(MmwinError, match=r"has no model\.safetensors"):
        read_checkpoint("hf://me/new")
    with pytest.raises(MmwinError, match="owner/name"):
        read_checkpoint("hf://swin")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_read_checkpoint_reports_unavailable_device(tmp_path):
    (tmp_path / "valid.pth").write_bytes(serialize_checkpoint(WEIGHTS))
    with pytest.raises(MmwinError, match=r"valid.pth cannot be loaded on the device \(.*CUDA"):
        read_checkpoint(tmp_path / "valid.pth", "cuda")


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [
        ("@refs/pr/1", ("refs/pr/1", "model.safetensors")),
        ("@refs/pr/1/a/b.pth", ("refs/pr/1", "a/b.pth")),
        ("@feature%2Fx/b.pth", ("feature/x", "b.pth")),
        ("@v1/a/b.pth", ("v1", "a/b.pth")),
    ],
)
def test_hub_url_accepts_revision_with_slash(tmp_path, monkeypatch, suffix, expected):
    torch.save(dict(weight=torch.ones(1)), tmp_path / "weights")
    requests = []

    def download_file(repository, name, revision):
        requests.append((revision, name))
        return tmp_path / "weights"

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_file)
    read_checkpoint(f"hf://owner/name{suffix}")
    assert requests == [expected]


def test_hub_offline_finds_second_file_name_in_cache(tmp_path, monkeypatch):
    from huggingface_hub.utils import LocalEntryNotFoundError

    torch.save(dict(weight=torch.ones(1)), tmp_path / "pytorch_model.bin")

    def read_cache(repository, name, revision):
        if not (tmp_path / name).exists():
            raise LocalEntryNotFoundError("offline")
        return tmp_path / name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", read_cache)
    assert list(read_checkpoint("hf://owner/name")["state_dict"]) == ["weight"]

"""Fused blocks of every geometry against their modules in float64; chunking and autotuning."""

import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mmwin.engine.kernel_validation import compute_max_error
from mmwin.ops import Geometry, autotune
from mmwin.ops.fused import chunks, windows
from tests.utils.block_cases import BLOCK_CASES
from tests.utils.step_memory import measure_step_memory
from tests.utils.workloads import Step, Workload

CPU = torch.device("cpu")


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("name", BLOCK_CASES)
@settings(max_examples=6)
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 30), st.integers(1, 30)),
    backend=st.sampled_from(["banded", "sdpa"]),
)
def test_fused_block_matches_modules(name, shape, backend):
    assert compute_max_error(BLOCK_CASES[name](), shape, backend, CPU, torch.float32)[1] < 2e-5


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("backend", ["banded", "sdpa"])
@pytest.mark.parametrize(
    ("name", "shape"),
    [("stripes of 1", (1, 3, 25)), ("shifted window 12", (1, 11, 12))],
    ids=["one long stripe and one short", "one window that is larger than a chunk"],
)
def test_fused_block_matches_modules_with_uneven_chunks(name, shape, backend):
    assert compute_max_error(BLOCK_CASES[name](), shape, backend, CPU, torch.float32)[1] < 2e-5


@pytest.mark.parametrize(("family", "baseline"), [("Swin", "timm"), ("CSWin", "plain")])
def test_fused_block_saves_at_most_a_third_of_baseline_activations(family, baseline):
    workload = Workload(family, (1, 512, 512), train=True)
    models = workload.build_implementations()
    saved_memory, baseline_memory = (
        measure_step_memory(Step(workload, models[name], CPU))["saved"]
        for name in ("mmwin", baseline)
    )
    assert 0 < saved_memory <= baseline_memory / 3


def test_window_chunks_mask_only_wrapped_windows():
    def get_layout(geometry):
        return windows.get_window_chunks((geometry,), (2, 70, 140), None, CPU)[0][0].windows[0]

    shifted = get_layout(Geometry(7, 7, 3))
    assert (shifted.count, len(shifted.mask)) == (2 * 10 * 20, 2 * (10 + 20 - 1))
    assert get_layout(Geometry(7, 7)).mask is None


def test_index_cache_evicts_old_sizes():
    first = chunks.get_tiles((1, 500, 5), 100)
    assert chunks.get_tiles((1, 500, 5), 100) is first
    for width in range(6, 200):
        chunks.get_tiles((1, 500, width), 100)
    assert chunks.get_tiles((1, 500, 5), 100) is not first


@given(st.integers(1, 9), st.integers(1, 150), st.integers(1, 3000), st.integers(0, 1))
def test_tile_interiors_cover_each_token_once(batch, height, width, halo):
    coverage = torch.zeros(batch, height, width, 1)
    for tile in chunks.get_tiles((batch, height, width), 2048, halo):
        assert len(tile.read(coverage)) < 4 * 2048
        tile.add_interior(coverage, torch.ones_like(tile.read(coverage)))
    assert (coverage == 1).all()


@pytest.mark.parametrize("cache_state", ["new", "corrupt", "unwritable"])
def test_autotune_benchmarks_once_and_caches_selection(cache_state, tmp_path, monkeypatch):
    monkeypatch.setenv("MMWIN_CACHE", str(tmp_path / "cache"))
    cache_path, clock, calls = autotune.get_cache_path(autotune.get_cpu_key()), [0.0], []
    if cache_state == "unwritable":
        cache_path.parent.touch()
    elif cache_state == "corrupt":
        cache_path.parent.mkdir()
        cache_path.write_text("[1")
    monkeypatch.setattr(autotune.time, "perf_counter", lambda: clock[0])

    def create_method(seconds):
        return lambda: (calls.append(seconds), clock.append(clock.pop() + seconds))

    for _ in range(2):  # as in two processes
        monkeypatch.setattr(autotune, "_selections", {})
        assert (
            autotune._select_method(
                "key", lambda: dict(baseline=create_method(2), candidate=create_method(1))
            )
            == "candidate"
        )
    assert len(calls) == (12 if cache_state == "unwritable" else 6)
    assert cache_state == "unwritable" or json.loads(cache_path.read_text())["key"] == "candidate"
    autotune.set_selections({"key": "baseline"})
    assert autotune._select_method("key", dict) == "baseline"
    assert autotune.get_selections() == {"key": "baseline"}

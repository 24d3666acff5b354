"""Backend validation, with the CPU's backends substituted for the GPU's."""

import json
import os
import subprocess
import sys

import pytest
import torch

from mmwin import SwinTransformer
from mmwin.engine import kernel_validation
from mmwin.engine.kernel_validation import ValidationResult
from mmwin.ops import autotune
from mmwin.ops.fused import dispatch, residual_branch

SELECTION_KEY = f"blocks in {torch.float32}"


def build_cpu_benchmark():
    backbone = SwinTransformer(embed_dims=8, depths=(4,), num_heads=(1,), out_indices=0)
    benchmark = kernel_validation.build_benchmark(backbone, torch.device("cpu"), torch.float32)
    return benchmark._replace(candidate="banded", baseline="sdpa", input_shape=(1, 32, 32))


@pytest.fixture(autouse=True)
def isolated_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MMWIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("MMWIN_BACKEND", raising=False)
    monkeypatch.setattr(autotune, "_selections", {"matmul": "mkl"})


def stub_subprocess(monkeypatch, code):
    monkeypatch.setattr(kernel_validation, "SUBPROCESS_COMMAND", (sys.executable, "-c", code))


def stub_result(monkeypatch, result):
    stub_subprocess(monkeypatch, f"print({json.dumps(result._asdict())!r})")


def test_build_benchmark_groups_equal_blocks():
    blocks = build_cpu_benchmark().blocks
    assert [(stride, count) for _, stride, count in blocks] == [(4, 2), (4, 2)]


@pytest.mark.parametrize(("slow_backend", "expected"), [("sdpa", "banded"), ("banded", "sdpa")])
def test_validate_backend_selects_faster_backend(slow_backend, expected, monkeypatch):
    original = kernel_validation._measure_seconds

    def measure_seconds(block, x, backend, dtype):
        return original(block, x, backend, dtype) + 100 * (backend == slow_backend)

    monkeypatch.setattr(kernel_validation, "_measure_seconds", measure_seconds)
    result = kernel_validation.validate_backend(build_cpu_benchmark())
    assert (result.backend, result.is_valid) == (expected, True)


@pytest.mark.parametrize("factor", [1.001, float("nan")])
def test_validate_backend_rejects_wrong_gradient(factor, monkeypatch):
    backward = residual_branch.ResidualBranch.backward
    monkeypatch.setattr(
        residual_branch.ResidualBranch, "backward", lambda *args: backward(*args) * factor
    )
    result = kernel_validation.validate_backend(build_cpu_benchmark())
    assert (result.backend, result.is_valid) == ("sdpa", False)
    assert "relative error" in result.reason


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("import os; os.abort()", "crashed (status -6)"),
        ("import time; time.sleep(99)", "timed out after 2"),
        ("pass", "crashed (status 0)"),
        ("print('not JSON')", "crashed (status 0)"),
    ],
)
def test_get_validation_result_selects_baseline_if_subprocess_fails(code, reason, monkeypatch):
    stub_subprocess(monkeypatch, code)
    monkeypatch.setattr(kernel_validation, "TIMEOUT_SECONDS", 2)
    result = kernel_validation.get_validation_result(build_cpu_benchmark())
    assert (result.backend, result.is_valid) == ("sdpa", False)
    assert result.reason.startswith(f"banded {reason}")


def test_get_validation_result_does_not_cache_missing_compiler(monkeypatch, tmp_path):
    monkeypatch.setattr(dispatch, "get_triton_fallback_reason", lambda *_: None)
    monkeypatch.setenv("PATH", str(tmp_path))
    benchmark = build_cpu_benchmark()._replace(candidate="triton")
    assert "C compiler" in kernel_validation.get_validation_result(benchmark).reason
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("is_writable", [True, False])
def test_get_validation_result_uses_cache_if_writable(is_writable, monkeypatch, tmp_path):
    if not is_writable:
        (tmp_path / "cache").touch()
    benchmark = build_cpu_benchmark()
    first, second = ValidationResult("banded", "first", True), ValidationResult("sdpa", "second")
    stub_result(monkeypatch, first)
    kernel_validation.select_backend(benchmark)
    assert autotune.get_selection(SELECTION_KEY) == "banded"
    stub_result(monkeypatch, second)
    assert kernel_validation.get_validation_result(benchmark) == (first if is_writable else second)
    assert kernel_validation.get_validation_result(benchmark, ignore_cache=True) == second
    assert kernel_validation.get_validation_result(benchmark) == second


def test_get_default_backend_uses_selection_unless_environment_overrides_it(monkeypatch):
    device = torch.device("cuda")
    assert dispatch.get_default_backend(device, torch.bfloat16).backend == "sdpa"
    autotune.set_selections({f"blocks in {torch.bfloat16}": "triton"})
    assert dispatch.get_default_backend(device, torch.bfloat16).backend == "triton"
    assert dispatch.get_default_backend(device, torch.float32).backend == "sdpa"  # not validated
    monkeypatch.setenv("MMWIN_BACKEND", "sdpa")
    assert dispatch.get_default_backend(device, torch.bfloat16).backend == "sdpa"
    kernel_validation.select_backend(build_cpu_benchmark())
    assert autotune.get_selection(SELECTION_KEY) is None


RANK_SCRIPT = """
import sys, torch
from mmwin.engine import kernel_validation
from mmwin.ops import autotune
from tests.engine.test_kernel_validation import SELECTION_KEY, build_cpu_benchmark
rendezvous, rank = "file://" + sys.argv[1], int(sys.argv[2])
torch.distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=2)
if rank:
    kernel_validation.get_validation_result = None
kernel_validation.select_backend(build_cpu_benchmark())
cache = autotune.load_cache(kernel_validation.get_device_key(torch.device("cpu")))
print(autotune.get_selection(SELECTION_KEY), cache)
"""


@pytest.mark.slow
def test_select_backend_broadcasts_result_of_rank_zero(tmp_path):
    env = os.environ | {"PYTHONPATH": os.getcwd(), "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", RANK_SCRIPT, tmp_path / "rendezvous", rank],
            env=env,
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    first, second = (process.communicate(timeout=600)[0].splitlines()[-1] for process in processes)
    assert first == second and "is_valid': 'True'" in first

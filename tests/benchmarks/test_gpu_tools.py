"""The GPU checks that run without a GPU. Each tool needs its own process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton", minversion="3.4")
pytestmark = pytest.mark.slow


def run_tool(name, *arguments):
    env = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", f"benchmarks.{name}", *arguments]
    process = subprocess.run(
        command, cwd=Path(__file__).parents[2], env=env, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def test_kernels_compile_for_ampere_and_hopper(capsys):
    table = run_tool("ahead_of_time", "--few")
    for kernel in (
        "window_attention_forward_kernel",
        "window_attention_backward_kernel",
        "position_bias_backward_kernel",
        "layer_norm_backward_kernel",
        "fused_matmul_kernel",
    ):
        assert f"| {kernel} | sm_80 |" in table and f"| {kernel} | sm_90 |" in table
    with capsys.disabled():
        print(f"\n{table}")


def test_gpu_check_dry_run_passes(tmp_path):
    selection = "^(?!command|profile: Mask R-CNN)"  # These take a minute each.
    run_tool("gpu_check", "--dry-run", "--only", selection, "--out", tmp_path / "check.json")
    assert "aten::" in (tmp_path / "check-upernet_swin_t_ade20k.txt").read_text(encoding="utf-8")
    steps = json.loads((tmp_path / "check.json").read_text(encoding="utf-8"))["steps"]
    assert {name.partition(":")[0] for name in steps} == {
        "parity",
        "profile",
        "proof",
        "training",
        "run",
        "speed",
    }
    assert all(step["passed"] for step in steps.values())

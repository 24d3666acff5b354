"""With deterministic algorithms enabled, no benchmark or stored selection takes effect."""

import pytest
import torch

from mmwin.checkpoints import CheckpointMetadata
from mmwin.checkpoints.embedded_config import build_test_config
from mmwin.config import load_config
from mmwin.engine import kernel_validation, launch
from mmwin.ops import autotune
from mmwin.ops.fused import dispatch
from tests.utils.linear_runs import build_linear_config


@pytest.fixture(autouse=True)
def restore_global_state(monkeypatch, tmp_path):
    monkeypatch.setenv("MMWIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("MMWIN_BACKEND", raising=False)
    monkeypatch.setattr(autotune, "_selections", {})
    cudnn = torch.backends.cudnn
    flags = cudnn.benchmark, cudnn.deterministic
    yield
    cudnn.benchmark, cudnn.deterministic = flags
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("source", ["timing", "cache", "checkpoint"])
def test_autotune_selects_pytorch_defaults_when_deterministic(monkeypatch, source):
    selections = {
        "matmul": "onednn",
        "3x3, 128 channels, large maps": "winograd",
        f"blocks in {torch.float32}": "triton",
    }
    if source == "cache":
        autotune.save_cache(autotune.get_cpu_key(), selections)
    if source == "checkpoint":
        autotune.set_selections(selections)
    monkeypatch.setattr(
        autotune, "_find_fastest_method", lambda _: pytest.fail("A method was timed.")
    )
    monkeypatch.setattr(
        kernel_validation, "get_validation_result", lambda _: pytest.fail("The kernels were timed.")
    )
    torch.use_deterministic_algorithms(True)
    kernel_validation.select_backend(
        kernel_validation.BackendBenchmark(
            [(torch.nn.Identity(), 4, 1)], torch.device("cpu"), torch.float32
        )
    )
    assert autotune.select_matmul_library() == "mkl"
    assert autotune.select_convolution_method(128, small_maps=False) == "direct"
    assert dispatch.get_default_backend(torch.device("cuda"), torch.float32).backend == "sdpa"
    assert autotune.get_selections() == {}


@pytest.mark.parametrize("source", ["config", "torch"])
def test_runner_disables_cudnn_benchmark_when_deterministic(tmp_path, source):
    cfg = build_linear_config(
        tmp_path, env_cfg=dict(cudnn_benchmark=True), **{"train_cfg.max_epochs": 1}
    )
    if source == "config":
        cfg.randomness = dict(deterministic=True)
    else:
        torch.use_deterministic_algorithms(True)
    launch.train(cfg)
    assert not torch.backends.cudnn.benchmark and not autotune.is_enabled()


@pytest.mark.parametrize("deterministic", [True, False])
def test_embedded_config_keeps_deterministic_setting(deterministic):
    cfg = load_config("denoise_uformer_t_gaussian")
    cfg.randomness.deterministic = deterministic
    metadata = CheckpointMetadata("epoch_1.pth", {"cfg": cfg.pretty_text})
    assert build_test_config(metadata).randomness.deterministic is deterministic

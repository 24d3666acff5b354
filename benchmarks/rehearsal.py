"""Run the GPU code paths on a simulated GPU: tensors that PyTorch treats as CUDA tensors.

Run `make gpu-rehearsal`. `tests/utils/pretend_cuda.py` patches PyTorch permanently, so this needs
its own process.
"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import HOOKS, MODELS, init_default_scope
from mmengine.runner import log_processor, runner

import mmwin
from benchmarks import counts, step_counts
from benchmarks.device_parity import PARITY_CHECKS
from mmwin.engine import launch
from mmwin.engine.kernel_validation import TOLERANCES, build_benchmark, compute_max_error
from mmwin.errors import MmwinError
from mmwin.ops import autotune, backend
from mmwin.ops.fused import dispatch
from tests.utils import pretend_cuda, tiny_models

#: Upper limits for the Triton backend, as fractions of the best eager baseline. The goal for memory
#: traffic is 0.5, which it does not reach.
MAX_TRITON_RATIOS = {"launches": 0.4, "gigabytes": 0.6}


def allow_fused_path_on_simulated_gpu() -> None:
    """Allow the simulator's tensor subclass and dispatch mode, which the fused path rejects."""
    dispatch.SUPPORTED_TENSOR_TYPES += (pretend_cuda.Card,)
    backend.is_dispatch_mode_active = lambda: False


def check_counts() -> list[str]:
    """Print the counts, and return those that exceed their limits."""
    exceeded = []
    print(
        "| 2×800×1344 | Launches | Traffic (GB) | GFLOP | Waits | Saved (MiB) |\n|---"
        + "|--:" * 5
        + "|"
    )
    for family in ("Swin", "CSWin"):
        all_counts = counts.count_operations(family)
        for name, count in all_counts.items():
            flops = "" if "triton" in name else f"{count.gigaflops:.0f}"
            cells = (
                f"{count.launches:,}",
                f"{count.gigabytes:.1f}",
                flops,
                count.waits,
                f"{count.saved_mib:,}",
            )
            print(f"| {family}-T: {name} | {' | '.join(map(str, cells))} |", flush=True)
        default_counts, triton_counts = all_counts.pop("mmwin"), all_counts.pop("mmwin, triton")
        module_counts = all_counts.pop("mmwin, modules")
        best = min(all_counts.values())  # by launches
        for field in counts.StepCounts._fields:
            # Fused attention recomputes the logits in backward, in the best baseline too.
            baselines = [best] if field == "gigaflops" else [module_counts, *all_counts.values()]
            if getattr(default_counts, field) > min(
                getattr(baseline, field) for baseline in baselines
            ):
                exceeded.append(f"{family}-T: the default's {field}")
        for field, max_ratio in MAX_TRITON_RATIOS.items():
            if getattr(triton_counts, field) > max_ratio * min(
                getattr(p, field) for p in all_counts.values()
            ):
                exceeded.append(f"{family}-T: Triton's {field}")
    return exceeded


def check_steps(name: str, dtype: torch.dtype) -> str:
    """Run a training and a test step of a tiny config. Return the training step's counts."""
    cfg = tiny_models.build_tiny_config(name)
    if cfg.default_scope == "mmdet" and cfg.model.type != "SparseRCNN":
        tiny_models.set_head_channels(cfg, 32)  # A CPU emulates 16-bit convolutions slowly.
    init_default_scope(cfg.default_scope)
    torch.manual_seed(0)
    model = mmwin.accelerate(revert_sync_batchnorm(MODELS.build(cfg.model)))
    tiny_models.prepare_mixed_precision(cfg, model)
    with pretend_cuda.pretend_cuda() as log:
        model.to("cuda").train()
        batch = model.data_preprocessor(tiny_models.create_batch(cfg), True)
        for counter in (log.launches, log.bytes, log.waits):
            counter.clear()
        with torch.autocast("cuda", dtype):
            loss, _ = model.parse_losses(model._run_forward(batch, mode="loss"))
        loss.backward()
        totals = f"{log.launches.total():,} launches, {log.waits.total()} waits"
        gradients = [p.grad for p in model.backbone.parameters() if p.requires_grad]
        assert loss.isfinite() and all(grad.is_cuda for grad in gradients), name
        assert _get_selected_backends(model) == {"sdpa"}, (name, mmwin.choices(model))
        with torch.no_grad():
            assert len(model.eval().test_step(tiny_models.create_batch(cfg))) == 2
        assert _get_selected_backends(model) == {"sdpa"}, (name, mmwin.choices(model))
    return totals


def check_values() -> None:
    """Compare the default backend, on the simulated fused attention, with float64.

    Then compare the other GPU-only paths with the toolboxes.
    """
    tiny_options = dict(embed_dims=16, depths=(2, 1), num_heads=(2, 2), out_indices=(1,))
    for backbone in (mmwin.SwinTransformer(**tiny_options), mmwin.CSWinTransformer(**tiny_options)):
        for dtype, tolerance in TOLERANCES.items():
            for block, *_ in build_benchmark(backbone, torch.device("cuda"), dtype).blocks:
                with pretend_cuda.pretend_cuda() as log:
                    name, error = compute_max_error(
                        block, (2, 13, 19), "sdpa", torch.device("cuda"), dtype
                    )
                assert error < tolerance, (name, error, dtype)
                assert any("efficient_attention_backward" in op for op in log.launches)
    for check in PARITY_CHECKS.values():
        with pretend_cuda.pretend_cuda():
            check(torch.device("cuda"))


def allow_runners_on_simulated_gpu() -> None:
    """Replace the calls to CUDA's runtime that MMEngine makes, and select the default backend."""
    runner.collect_env = dict
    torch.load = lambda file, _=None, load=torch.load, **options: load(file, "cpu", **options)
    log_processor.get_max_cuda_memory = lambda *_: 0
    torch.cuda.manual_seed_all = torch.cuda.manual_seed = torch.cuda.set_device = lambda *_: None
    torch.cuda.get_device_name = lambda *_: "simulated GPU"
    autotune.set_selections({f"blocks in {dtype}": "sdpa" for dtype in TOLERANCES})


def check_runner() -> None:
    """Train in float16, save, and resume."""
    with TemporaryDirectory() as directory, pretend_cuda.pretend_cuda():
        for iterations in (2, 4):
            cfg = tiny_models.build_denoiser_run_config(Path(directory), iterations)
            cfg.optim_wrapper.type, cfg.env_cfg.device = "AmpOptimWrapper", "cuda"
            trained_runner = launch.train(cfg)
            assert trained_runner.iter == iterations and _get_selected_backends(
                trained_runner.model
            ) == {"sdpa"}
        assert len(trained_runner.message_hub.get_scalar("train/loss").data[0]) == 4


def check_divergence() -> None:
    """Check that a non-finite loss stops the run before a checkpoint, though it is read later."""
    with TemporaryDirectory() as directory, pretend_cuda.pretend_cuda():
        cfg = tiny_models.build_denoiser_run_config(Path(directory), 4)
        cfg.env_cfg.device, cfg.optim_wrapper.clip_grad = "cuda", dict(max_norm=1)
        cfg.custom_hooks = [dict(type="InfiniteLossHook", iteration=3)]
        with pytest.raises(MmwinError, match="loss is not finite at iteration 3"):
            launch.train(cfg)
        assert [path.name for path in Path(cfg.work_dir).glob("*.pth")] == ["epoch_1.pth"]


@HOOKS.register_module()
class InfiniteLossHook(Hook):
    """Makes the reported loss of `iteration` infinite, and leaves the weights finite."""

    def __init__(self, iteration: int) -> None:
        self.iteration = iteration

    def before_train(self, runner: Any) -> None:
        train_step = runner.model.train_step

        def run_train_step(*args: Any, **kwargs: Any) -> dict[str, torch.Tensor]:
            losses = train_step(*args, **kwargs)
            return losses | {"loss": losses["loss"] / (runner.iter + 1 != self.iteration)}

        runner.model.train_step = run_train_step


def _get_selected_backends(model: torch.nn.Module) -> set[str]:
    return {selection.backend for selection in mmwin.choices(model).values()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.rehearsal", description=__doc__)
    parser.add_argument("--only", choices=["host", "counts", "steps", "runner", "parts"])
    only = parser.parse_args().only
    torch.set_num_threads(1)

    for family in ("Swin", "CSWin") if only in (None, "host") else ():
        times = counts.measure_host_milliseconds(family)
        print(f"Host time, {family} (ms):", "; ".join(f"{k} {v:.1f}" for k, v in times.items()))
    allow_fused_path_on_simulated_gpu()
    exceeded = check_counts() if only in (None, "counts") else []
    if only in (None, "steps"):
        check_values()
        for name in tiny_models.CONFIG_NAMES:
            for dtype in (torch.bfloat16, torch.float16):
                print(f"{name} in {dtype}: {check_steps(name, dtype)}", flush=True)
    allow_runners_on_simulated_gpu()
    if only in (None, "parts"):
        exceeded += step_counts.check_step_counts()
    if only in (None, "runner"):
        check_runner()
        check_divergence()
        print("The Runner trained, saved and resumed, and saved nothing after a non-finite loss.")
    if exceeded:
        sys.exit(f"Limits exceeded: {'; '.join(exceeded)}.")


if __name__ == "__main__":
    main()

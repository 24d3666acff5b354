"""Validate and benchmark the Triton kernels on the user's GPU, and select the blocks' backend.

A subprocess compares the kernels with the reference modules on the model's blocks, and times them
against the baseline backend, so a crash or a hang cannot stop the training process. This module is
also the entry point of that subprocess.
"""

import copy
import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from mmengine import dist
from mmengine.logging import print_log
from torch import Tensor, nn

from mmwin import __version__
from mmwin.models.backbones.base import BaseBackbone
from mmwin.ops import autotune
from mmwin.ops.backend import get_autocast_dtype, get_requested_backend, use_backend
from mmwin.ops.fused import choices, dispatch

TIMEOUT_SECONDS = 300
#: Limit on the relative L2 error of an output or a gradient. In 16 bits, about ten rounding units.
TOLERANCES = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
#: `(B, H, W)` of the validation inputs. H and W are not multiples of the usual window sizes.
VALIDATION_SHAPES = (2, 13, 19), (1, 50, 83)
SUBPROCESS_COMMAND = sys.executable, "-m", "mmwin.engine.kernel_validation"


class BackendBenchmark(NamedTuple):
    """A comparison of the backend `candidate` with `baseline`, on the blocks of one model."""

    #: `(block, stride, count)`, where `block` represents `count` blocks with the same signature.
    blocks: list[tuple[Any, int, int]]
    device: torch.device
    dtype: torch.dtype
    candidate: str = "triton"
    baseline: str = "sdpa"
    input_shape: tuple[int, int, int] = (2, 640, 800)  # (B, H, W) of the timed image batch


class ValidationResult(NamedTuple):
    """The backend that a `BackendBenchmark` selects, and the reason to show to the user."""

    backend: str
    reason: str
    is_valid: bool = False  # The candidate ran and was within tolerance, whether or not faster.

    def __str__(self) -> str:
        return f"{self.backend}: {self.reason}"


def select_training_backend(model: nn.Module, optim_wrapper: Any) -> None:
    """If `model` is on a GPU, select its blocks' backend for the dtype of `optim_wrapper`."""
    device = next(model.parameters()).device
    if device.type == "cuda" and hasattr(optim_wrapper, "optimizer"):
        with optim_wrapper.optim_context(model):
            dtype = get_autocast_dtype(device) or torch.float32
        select_backend(build_benchmark(model, device, dtype))


def build_benchmark(model: nn.Module, device: torch.device, dtype: torch.dtype) -> BackendBenchmark:
    """Return a benchmark with one fusable block of `model` for each distinct block signature."""
    blocks_by_signature: dict[str, list[tuple[nn.Module, int]]] = {}
    backbones = [module for module in model.modules() if isinstance(module, BaseBackbone)]
    for backbone in backbones:
        for block, stride in backbone.get_block_strides().items():
            if dispatch.is_fusable(block):
                signature = _get_block_signature(block)
                blocks_by_signature.setdefault(signature, []).append((block, stride))
    blocks = [(*group[-1], len(group)) for group in blocks_by_signature.values()]
    benchmark = BackendBenchmark(blocks, device, dtype)
    is_restorer = any(stride == 1 for _, stride, _ in blocks)  # Uformer trains on small patches.
    return benchmark._replace(input_shape=(4, 128, 128)) if is_restorer else benchmark


def _get_block_signature(block: Any) -> str:
    return f"{block.fusion_spec.branches} {[tuple(weight.shape) for weight in block.parameters()]}"


def select_backend(benchmark: BackendBenchmark) -> None:
    """Set the backend that `benchmark` selects on every rank, unless the user has requested one."""
    selection_key = f"blocks in {benchmark.dtype}"  # Checkpoints store it in `speed_choices`.
    if (
        get_requested_backend() != "auto"
        or not autotune.is_enabled()
        or not benchmark.blocks
        # A resumed run that used the baseline keeps it.
        or autotune.get_selection(selection_key) == benchmark.baseline
    ):
        return
    results = [ValidationResult(benchmark.baseline, "the ranks have different GPUs")]
    device_keys = set(dist.all_gather_object(get_device_key(benchmark.device)))
    if len(device_keys) == 1 and dist.is_main_process():
        results = [get_validation_result(benchmark)]
    dist.broadcast_object_list(results)
    (result,) = results
    autotune.set_selections({selection_key: result.backend})
    print_log(f"Blocks will run on {result.backend}, as {result.reason}.", "current")


def get_validation_result(
    benchmark: BackendBenchmark, ignore_cache: bool = False
) -> ValidationResult:
    """Return the cached result of `benchmark`, or run it in a subprocess and cache the result.

    With `ignore_cache`, the benchmark runs even if a result is cached.
    """
    if benchmark.candidate == "triton":  # Not cached: cheap to check, and the user may fix them.
        if reason := dispatch.get_triton_fallback_reason(benchmark.device, benchmark.dtype):
            return ValidationResult(benchmark.baseline, f"the Triton kernels cannot run: {reason}")
        if not any(map(shutil.which, (os.environ.get("CC", "cc"), "gcc", "clang"))):
            return ValidationResult(
                benchmark.baseline, "Triton needs a C compiler, and none is installed"
            )
    signatures = [_get_block_signature(block) for block, *_ in benchmark.blocks]
    digest = hashlib.sha256(repr(signatures).encode()).hexdigest()[:8]
    cache_key = f"{len(signatures)} block types ({digest}) in {benchmark.dtype}"
    device_key = get_device_key(benchmark.device)
    if not ignore_cache and (cached_result := _load_result(device_key, cache_key)):
        return cached_result
    print_log(
        f"Validating {benchmark.candidate} on this GPU, once. It can take minutes.", "current"
    )
    result = _validate_in_subprocess(benchmark)
    _save_result(device_key, cache_key, result)
    return result


def _save_result(device_key: str, cache_key: str, result: ValidationResult) -> None:
    """Store each field as its own entry, because the cache's values are strings."""
    entries = {f"{cache_key}, {field}": str(value) for field, value in result._asdict().items()}
    autotune.save_cache(device_key, entries)


def _load_result(device_key: str, cache_key: str) -> ValidationResult | None:
    cache = autotune.load_cache(device_key)
    backend, reason, is_valid = (
        cache.get(f"{cache_key}, {field}") for field in ValidationResult._fields
    )
    return ValidationResult(backend, reason, is_valid == "True") if backend and reason else None


def get_device_key(device: torch.device) -> str:
    """Return the device name and the library versions on which a validation result depends."""
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else autotune.get_cpu_name()
    triton_version = "".join(package.version for package in metadata.distributions(name="triton"))
    return f"{name}, torch {torch.__version__}, triton {triton_version}, mmwin {__version__}"


def _validate_in_subprocess(benchmark: BackendBenchmark) -> ValidationResult:
    """Run `validate_backend` in a subprocess. Any failure of it selects the baseline."""
    candidate, baseline = benchmark.candidate, benchmark.baseline
    project_root = str(Path(__file__).parents[2])  # A clone need not be installed.
    python_path = os.pathsep.join(filter(None, [project_root, os.environ.get("PYTHONPATH")]))
    try:
        with TemporaryDirectory() as directory:
            blocks = [
                (copy.deepcopy(block).cpu(), stride, count)
                for block, stride, count in benchmark.blocks
            ]
            benchmark_path = Path(directory, "benchmark.pt")
            torch.save(tuple(benchmark._replace(blocks=blocks)), benchmark_path)
            process = subprocess.run(
                [*SUBPROCESS_COMMAND, str(benchmark_path)],
                env=os.environ | {"PYTHONPATH": python_path},
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=TIMEOUT_SECONDS,
            )
    except subprocess.TimeoutExpired:
        return ValidationResult(baseline, f"{candidate} timed out after {TIMEOUT_SECONDS} seconds")
    except OSError as error:
        return ValidationResult(
            baseline, f"the validation of {candidate} could not start ({error})"
        )
    if not process.returncode:
        with suppress(IndexError, TypeError, ValueError):  # The output is missing or malformed.
            return ValidationResult(**json.loads(process.stdout.strip().splitlines()[-1]))
    last_line = [f"status {process.returncode}", *process.stderr.strip().splitlines()][-1]
    return ValidationResult(baseline, f"{candidate} crashed ({last_line[:200]})")


def validate_backend(benchmark: BackendBenchmark) -> ValidationResult:
    """Run `benchmark` in this process. The candidate is selected if it is valid and faster."""
    blocks, device, dtype, candidate, baseline, (batch_size, height, width) = benchmark
    seconds = dict.fromkeys([baseline, candidate], 0.0)
    for block, stride, count in blocks:
        # Under autocast, some stages receive their input in 16 bits, and others in float32.
        for shape, residual_dtype in zip(VALIDATION_SHAPES, (torch.float32, dtype), strict=True):
            name, error = compute_max_error(block, shape, candidate, device, dtype, residual_dtype)
            if not error < TOLERANCES[dtype]:
                return ValidationResult(
                    baseline, f"{candidate} has a relative error of {error:.1e} in {name}"
                )
        channel_count = _get_channel_count(block)
        x = torch.randn(batch_size, height // stride, width // stride, channel_count, device=device)
        for backend in seconds:
            seconds[backend] += count * _measure_seconds(block.to(device), x, backend, dtype)
    speedup = seconds[baseline] / seconds[candidate]
    return ValidationResult(
        candidate if speedup > 1 else baseline,
        f"{candidate} is valid, at {speedup:.2f} times the speed of {baseline}",
        is_valid=True,
    )


def compute_max_error(
    block: Any,
    shape: tuple[int, ...],
    backend: str,
    device: torch.device,
    dtype: torch.dtype,
    residual_dtype: torch.dtype = torch.float32,
) -> tuple[str, float]:
    """Compare `backend` with the reference modules in float64, on a randomized copy of `block`.

    Args:
        block: A fusable block. It is not modified.
        shape: `(B, H, W)` of the random input.
        backend: The backend to validate.
        device: The device on which both run.
        dtype: The autocast dtype, or float32 for no autocast.
        residual_dtype: The dtype of the block's input.

    Returns:
        The name of the output or gradient with the largest relative L2 error, and that error.
    """
    block, generator = (
        copy.deepcopy(block).train().requires_grad_(),
        torch.Generator().manual_seed(0),
    )
    for name, weight in block.named_parameters():  # large enough for every term to matter
        values = torch.randn(weight.shape, generator=generator)
        weight.data = values / values[0].numel() ** 0.5 if weight.dim() > 1 else 0.2 * values
        weight.data += name.startswith("norm") and name.endswith("weight")
    x, grad = torch.randn(2, *shape, _get_channel_count(block), generator=generator).to(
        device, residual_dtype
    )

    def compute_tensors(block: nn.Module, x: Tensor, backend: str, dtype: Any) -> dict[str, Tensor]:
        torch.manual_seed(0)  # for drop path
        tensors = _run_forward_backward(block, x, grad, backend, dtype)
        with torch.no_grad():  # Inference uses other kernels, with no saved tensors or drop path.
            return tensors | {"inference": _run_forward(block.eval(), x, backend, dtype)}

    expected = compute_tensors(
        copy.deepcopy(block).to(device).double(), x.double(), "reference", None
    )
    with torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, allow_tf32=False):
        actual = compute_tensors(block.to(device), x, backend, dtype)
    if (selection := choices(block)[""]).backend != backend:
        raise RuntimeError(f"{backend} did not run: {selection.reason}")
    errors = {
        k: (actual[k] - expected[k]).norm() / expected[k].norm().clamp(min=1) for k in expected
    }
    name = max(errors, key=lambda name: errors[name].nan_to_num(torch.inf))
    return name, float(errors[name])


def _get_channel_count(block: Any) -> int:
    return len(block.norm1.weight)


def _run_forward(block: nn.Module, x: Tensor, backend: str, dtype: torch.dtype | None) -> Tensor:
    use_autocast = dtype in (torch.float16, torch.bfloat16)
    with (
        use_backend(backend),
        torch.autocast(x.device.type, dtype if use_autocast else None, use_autocast),
    ):
        return block(x)


def _run_forward_backward(
    block: nn.Module, x: Tensor, grad: Tensor, backend: str, dtype: torch.dtype | None
) -> dict[str, Tensor]:
    leaves = dict(block.named_parameters(), input=x.detach().requires_grad_())
    out = _run_forward(block, leaves["input"], backend, dtype)
    grads = torch.autograd.grad(out, list(leaves.values()), grad.to(out.dtype))
    return {"the output": out.detach(), **dict(zip(leaves, grads, strict=True))}


def _measure_seconds(block: nn.Module, x: Tensor, backend: str, dtype: torch.dtype) -> float:
    durations = []
    for _ in range(4):  # The first round includes compilation.
        start = time.perf_counter()
        for _ in range(5):
            tensors = _run_forward_backward(block.requires_grad_(), x, x, backend, dtype)
        float(tensors["input"].flatten()[0])  # synchronizes with the GPU
        durations.append(time.perf_counter() - start)
    return min(durations)


if __name__ == "__main__":
    # `_validate_in_subprocess` has just written this file, in a private temporary directory.
    _benchmark = BackendBenchmark(*torch.load(sys.argv[1], weights_only=False))
    print(json.dumps(validate_backend(_benchmark)._asdict()))

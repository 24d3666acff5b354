"""Count the GPU work in one bfloat16 training step of a backbone, on a simulated GPU.

Each operator other than a view is one launch, which reads its inputs and writes its outputs once.
Autocast follows CUDA's rules. No values are computed, so the full input size takes seconds.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from benchmarks.measure import create_flop_counter
from mmwin import choices
from mmwin.ops import use_backend
from mmwin.ops.fused import efficient_attention
from tests.utils import pretend_cuda
from tests.utils.implementations import build_backbones

INPUT_SHAPE = 2, 3, 800, 1344
MMWIN_BACKENDS = {"mmwin, modules": "reference", "mmwin": "auto", "mmwin, triton": "triton"}


class StepCounts(NamedTuple):
    launches: int
    gigabytes: float
    gigaflops: float
    waits: int
    saved_mib: int


@contextmanager
def intercept_kernel_launches(record: Callable[[Any, tuple[Any, ...]], object]) -> Iterator[None]:
    """Pass each Triton kernel and its arguments to `record` instead of running it."""
    from mmwin.ops import triton

    def launch(kernel: Any, grid: Any, *arguments: Any) -> None:
        record(kernel, arguments)

    with (
        mock.patch.object(triton.launcher, "launch_kernel", launch),
        mock.patch.object(triton, "get_unsupported_reason", lambda *_: None),
    ):
        yield


def create_shape_only_log() -> pretend_cuda.Log:
    """Return a log that also counts FLOPs, and leaves floating-point outputs uninitialized."""
    formulas = create_flop_counter().flop_registry

    class Log(pretend_cuda.Log):
        flops = 0

        def compute(self, op: Any, args: Any, kwargs: Any) -> Any:
            tensors = [x for x in args if torch.is_tensor(x)]
            if op._schema.is_mutable and any(x.is_floating_point() for x in tensors):
                return kwargs.get("out", kwargs.get("grad_input", args[0]))
            if op.is_view or not any(x.is_floating_point() and x.numel() > 4096 for x in tensors):
                return super().compute(op, args, kwargs)
            meta_kwargs = kwargs | {"device": "meta"} if "device" in kwargs else kwargs
            out = super().compute(op, _create_empty_like(args, "meta"), meta_kwargs)
            if op.overloadpacket in formulas:
                self.flops += formulas[op.overloadpacket](*args, **kwargs, out_val=out)
            return _create_empty_like(out, "cpu")

        def record(self, kernel: Any, arguments: tuple[Any, ...]) -> None:
            tensors = [x for x in arguments if torch.is_tensor(x)]
            overwritten = [arguments[3]] if kernel.__name__ == "layer_norm_backward_kernel" else []
            self.launches[kernel.__name__] += 1
            self.bytes[kernel.__name__] += sum(
                x.numel() * x.itemsize for x in tensors + overwritten
            )

    return Log()


def _create_empty_like(values: Any, device: str) -> Any:
    def create_empty(x: Tensor) -> Tensor:
        return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=device)

    return tree_map_only(Tensor, create_empty, values)


def count_operations(family: str) -> dict[str, StepCounts]:
    """Count each implementation's second step, when the size-dependent caches are filled."""
    counts, models = {}, build_backbones(family, "tiny", INPUT_SHAPE[2:])
    mmwin_model = models.pop("mmwin")
    for name, model in (dict.fromkeys(MMWIN_BACKENDS, mmwin_model) | models).items():
        backend = MMWIN_BACKENDS.get(name, "auto")
        for _ in range(2):
            with pretend_cuda.pretend_cuda(create_shape_only_log()) as log:
                model.to("cuda").zero_grad()
                images = torch.empty(INPUT_SHAPE, device="cuda")
                for counter in (log.launches, log.bytes, log.waits):
                    counter.clear()
                with use_backend(backend), intercept_kernel_launches(log.record):
                    saved = _run_step(model, images)
        expected = {"sdpa" if backend == "auto" else backend}
        assert (
            name not in MMWIN_BACKENDS or {c.backend for c in choices(model).values()} == expected
        )
        totals = (counter.total() for counter in (log.launches, log.bytes, log.waits))
        launches, traffic, waits = totals
        counts[name] = StepCounts(launches, traffic / 1e9, log.flops / 1e9, waits, saved // 2**20)
    return counts


def _run_step(model: nn.Module, images: Tensor) -> int:
    """Run forward and backward. Return the bytes that were saved for backward."""
    saved = {}

    def pack(x: Tensor) -> Tensor:
        storage = getattr(x, "values_", x).untyped_storage()
        saved[storage._cdata] = storage
        return x

    hooks = torch.autograd.graph.saved_tensors_hooks(pack, lambda x: x)
    with hooks, torch.autocast(images.device.type, torch.bfloat16):
        outputs = model(images)
    torch.autograd.backward(outputs, [torch.empty_like(out) for out in outputs])
    return sum(storage.nbytes() for storage in saved.values())


def _patch_efficient_attention() -> Any:
    """Replace CUDA's fused attention with the CPU's, so that the same Python code runs."""
    kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu

    def forward(q: Tensor, k: Tensor, v: Tensor, *_: Any, scale: float) -> tuple[Tensor, ...]:
        return kernel.default(q, k, v, scale=scale) * 2

    def backward(grad: Tensor, q: Tensor, k: Tensor, v: Tensor, bias: Any, *saved: Any, **_: Any):
        transposed = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
        return *transposed(grad, q, k, v, *saved[:2], 0.0, False), bias

    replacements = SimpleNamespace(
        _scaled_dot_product_efficient_attention=SimpleNamespace(default=forward),
        _scaled_dot_product_efficient_attention_backward=SimpleNamespace(default=backward),
    )
    return mock.patch.multiple(efficient_attention, is_supported=lambda _: True, aten=replacements)


def measure_host_milliseconds(family: str) -> dict[str, float]:
    """Time forward and backward of a backbone so narrow that the CPU time is all overhead."""
    narrow_options = dict(embed_dims=3 if family == "Swin" else 4)
    models, images = (
        build_backbones(family, "tiny", (28, 28), **narrow_options),
        torch.rand(1, 3, 28, 28),
    )
    backends = {"mmwin, modules": "reference", "mmwin": "sdpa"}
    models = dict.fromkeys(backends, models.pop("mmwin")) | models
    times: dict[str, list[float]] = {name: [] for name in models}
    for _ in range(8):
        for name, model in models.items():
            with use_backend(backends.get(name, "auto")), _patch_efficient_attention():
                start = time.thread_time()
                with torch.autocast("cpu", torch.bfloat16):
                    outputs = model(images)
                sum(out.sum() for out in outputs).backward()
                times[name].append(time.thread_time() - start)
            model.zero_grad()
    return {name: 1e3 * min(values) for name, values in times.items()}

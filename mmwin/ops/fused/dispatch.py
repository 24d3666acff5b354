"""Select between a block's modules and its fused branches. All thresholds are defined here."""

import logging
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
import torch.utils.checkpoint
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

from mmwin.ops import autotune, backend
from mmwin.ops.attention import sample_drop_path_scale
from mmwin.ops.fused import guards
from mmwin.ops.fused.block import run_fused_block
from mmwin.ops.fused.block_spec import find_patched_function
from mmwin.ops.fused.fallback import FallbackReason
from mmwin.ops.fused.gradients import Weights
from mmwin.ops.fused.residual_branch import ExecutionConfig

#: On a CPU, a residual branch processes chunks of about CHUNK_ELEMENTS, which fit in the cache, but
#: of at least MIN_CHUNK_TOKENS, which keeps matrix multiplications efficient.
CHUNK_ELEMENTS, MIN_CHUNK_TOKENS = 2**19, 2048
#: Recomputing `fc1` costs one multiplication per input channel for each output element. From this
#: channel count on, a CPU saves the output for backward instead; such feature maps are small.
SAVE_ACTIVATIONS_MIN_CHANNELS = 256
#: The number of attention logits that a CPU materializes at once.
MAX_CPU_LOGITS = 2**21
#: With fewer rows, oneDNN's weight repacking in a linear layer costs more than it saves.
ONEDNN_LINEAR_MIN_ROWS = 64
#: With fewer rows or logits, the call overhead of oneDNN's `mm` and `bmm` exceeds the speedup.
ONEDNN_MATMUL_MIN_ROWS, ONEDNN_MATMUL_MIN_LOGITS = 256, 2**17
#: For shorter windows on a CPU, `scaled_dot_product_attention` has the faster forward pass, and
#: recomputing the attention output is cheaper than saving it.
LONG_WINDOW_MIN_TOKENS = 128
#: With fewer channels or pixels, the Winograd transforms cost more than they save on any CPU.
WINOGRAD_MIN_CHANNELS, WINOGRAD_MIN_PIXELS = 128, 2048

SUPPORTED_TENSOR_TYPES: tuple[type, ...] = (Tensor, nn.Parameter)

# A constant, so that `torch.compile` does not trace the dataclass constructor.
_TRACING_REASON = FallbackReason("a graph is being traced or transformed")

_logger = logging.getLogger("mmwin")


class BackendSelection(NamedTuple):
    """The backend that ran a block, and the reason. "reference" means that its modules ran."""

    backend: str
    reason: str


_last_selections: WeakKeyDictionary[nn.Module, BackendSelection] = WeakKeyDictionary()


def choices(model: nn.Module) -> dict[str, BackendSelection]:
    """Return the backend selection of each block's latest call, keyed by module name.

    Blocks of `model` that have not run are omitted.
    """
    return {
        name: _last_selections[block]
        for name, block in model.named_modules()
        if block in _last_selections
    }


def select_fused_forward(block: Any, x: Tensor) -> Callable[..., Tensor] | None:
    """Return the fused function for calling `block` on `x`, or None if its modules must run."""
    if backend.is_compiling():
        return None
    selection, fused_forward = _select_backend(block, x)
    if _last_selections.get(block) != selection:
        _last_selections[block] = selection
        _log_selection(selection)
    return fused_forward


@cache
def _log_selection(selection: BackendSelection) -> None:
    action = (
        "call their modules"
        if selection.backend == "reference"
        else f"run fused ({selection.backend})"
    )
    _logger.info(f"Blocks {action}: {selection.reason}.")


def _select_backend(block: Any, x: Tensor) -> tuple[BackendSelection, Callable[..., Tensor] | None]:
    weights = get_fallback_reason(x) or _get_weights_if_unmodified(block)
    if isinstance(weights, FallbackReason):
        return BackendSelection("reference", weights.message), None
    autocast_dtype = backend.get_autocast_dtype(x.device)
    if reason := _check_tensors(x, weights, autocast_dtype):
        return BackendSelection("reference", reason.message), None

    dtype, branches = autocast_dtype or x.dtype, block.fusion_spec.branches
    selection = get_default_backend(x.device, dtype)
    if selection.backend == "triton":
        if reason := get_triton_fallback_reason(x.device, dtype):
            selection = BackendSelection("sdpa", f"the Triton kernels cannot run, because {reason}")
        else:
            from mmwin.ops import triton  # an optional dependency

            branches = tuple(triton.convert_to_triton(branch, x.shape[3]) for branch in branches)
    config = _build_execution_config(x, dtype, chunked=selection.backend == "banded")
    drop_path = block.drop_path
    sample_scale = (
        partial(sample_drop_path_scale, drop_prob=drop_path.drop_prob)
        if drop_path.training and drop_path.drop_prob
        else None
    )
    return selection, partial(run_fused_block, branches, weights, config, sample_scale)


def _get_weights_if_unmodified(block: Any) -> list[Weights] | FallbackReason:
    """Return each branch's weights by name, or the reason why the block's modules must run."""
    spec = block.fusion_spec
    if isinstance(spec, FallbackReason):
        return spec
    if guards.has_global_hooks():
        return FallbackReason("a global module hook is registered")
    if name := find_patched_function():
        return FallbackReason(f"the function {name} is patched")
    modules = guards.match_snapshots(block, spec.snapshots)
    if isinstance(modules, FallbackReason):
        return modules
    if any(modules[index].training for index in spec.dropout_indices):
        return FallbackReason("dropout is active")
    return [
        {
            weight_name: tensor
            for weight_name, (index, name) in branch.items()
            if (tensor := modules[index]._parameters[name]) is not None
        }
        for branch in spec.weights
    ]


def _check_tensors(
    x: Tensor, weights: list[Weights], autocast_dtype: torch.dtype | None
) -> FallbackReason | None:
    weight_dtype = x.dtype if autocast_dtype is None else torch.float32
    tensors = [tensor for branch in weights for tensor in branch.values()]
    if any(type(t) not in SUPPORTED_TENSOR_TYPES or t.dtype != weight_dtype for t in tensors):
        return FallbackReason("a weight has an unsupported tensor class or dtype")
    if not all("norm.weight" in branch and "norm.bias" in branch for branch in weights):
        return FallbackReason("a norm layer has no weight or no bias")
    if x.dim() != 4 or not x.numel() or x.dtype not in (weight_dtype, autocast_dtype):
        return FallbackReason("the input is empty, or has an unsupported shape or dtype")
    return None


def _build_execution_config(x: Tensor, dtype: torch.dtype, chunked: bool) -> ExecutionConfig:
    channels = x.shape[3]
    return ExecutionConfig(
        dtype,
        chunk_tokens=max(CHUNK_ELEMENTS // channels, MIN_CHUNK_TOKENS) if chunked else None,
        saves_activations=channels >= SAVE_ACTIVATIONS_MIN_CHANNELS or not chunked,
        max_logits=MAX_CPU_LOGITS if x.is_cpu else 2**28,
        use_onednn=should_use_onednn(x, dtype),
        onednn_min_rows=ONEDNN_MATMUL_MIN_ROWS,
        onednn_min_logits=ONEDNN_MATMUL_MIN_LOGITS,
        long_window_tokens=LONG_WINDOW_MIN_TOKENS,
    )


def is_fusable(block: Any) -> bool:
    """Return whether `block` would train on a fused path."""
    return (
        _is_eager_block(block)
        and not isinstance(_get_weights_if_unmodified(block), FallbackReason)
        and not block.fusion_spec.dropout_indices
    )


def _is_eager_block(layer: nn.Module) -> bool:
    return hasattr(layer, "fusion_spec") and not getattr(layer, "_compiled_call_impl", None)


def get_default_backend(device: torch.device, dtype: torch.dtype | None = None) -> BackendSelection:
    """Return the backend for an unmodified block on `device`, with `dtype` as the compute dtype."""
    name = backend.get_requested_backend()
    if name == "banded" and device.type != "cpu":
        return BackendSelection("sdpa", "the banded backend requires a CPU")
    if name != "auto":
        return BackendSelection(name, "this backend was requested")
    if device.type == "cpu":
        return BackendSelection("banded", "this is the default on a CPU")
    if device.type != "cuda":
        return BackendSelection("reference", f"no fast path has been validated on {device.type}")
    if autotune.get_selection(f"blocks in {dtype}") == "triton":
        return BackendSelection(
            "triton", "the kernels passed validation and are faster on this GPU"
        )
    return BackendSelection("sdpa", "this is the default on a GPU")


def get_triton_fallback_reason(device: torch.device, dtype: torch.dtype) -> FallbackReason | None:
    """Return why the Triton kernels cannot run on `device` in `dtype`, or None if they can."""
    try:
        from mmwin.ops import triton  # an optional dependency

        return triton.get_unsupported_reason(device, dtype)
    except (ImportError, AttributeError):
        return FallbackReason("they require a recent PyTorch with its bundled Triton")


def get_fallback_reason(x: Tensor) -> FallbackReason | None:
    """Return why no fast path may process `x` in the current context, or None if they may."""
    if backend.is_tracing():
        return _TRACING_REASON
    if type(x) not in SUPPORTED_TENSOR_TYPES:
        return FallbackReason(f"the input is a {type(x).__name__}")
    if (selection := get_default_backend(x.device)).backend == "reference":
        return FallbackReason(selection.reason)
    if forward_ad._current_level >= 0:
        return FallbackReason("forward-mode differentiation is enabled")
    if backend.is_dispatch_mode_active():
        return FallbackReason("a dispatch mode is active")
    for mode in _get_current_function_mode_stack():
        is_device_context = isinstance(mode, DeviceContext) and mode.device.type == x.device.type
        if not (is_device_context or type(mode).__module__.startswith("mmwin.ops.")):
            return FallbackReason("a function mode is active")
    return None


def should_use_onednn(x: Tensor, dtype: torch.dtype) -> bool:
    """Return whether matrix multiplications on the rows of `x` should use oneDNN instead of MKL."""
    return (
        x.is_cpu
        and dtype == torch.float32
        and x.numel() >= ONEDNN_LINEAR_MIN_ROWS * x.shape[-1]
        and bool(torch.backends.mkldnn.enabled)
        and autotune.select_matmul_library() == "onednn"
    )


def should_use_winograd(x: Tensor, weight: Tensor) -> bool:
    """Return whether a 3×3 convolution of the float32 NCHW CPU tensor `x` should use Winograd."""
    channels = min(weight.shape[:2])
    if channels < WINOGRAD_MIN_CHANNELS or x.numel() < WINOGRAD_MIN_PIXELS * x.shape[1]:
        return False
    channel_bucket = min(2 ** (channels.bit_length() - 1), 512)
    return (
        autotune.select_convolution_method(channel_bucket, small_maps=max(x.shape[2:]) <= 16)
        == "winograd"
    )


def checkpoint(layer: nn.Module, *inputs: Tensor) -> Tensor:
    """Call `layer` with activation checkpointing: save only `inputs`, and recompute in backward."""
    if backend.is_compiling():
        return torch.utils.checkpoint.checkpoint(layer, *inputs, use_reentrant=False)
    if not torch.is_grad_enabled() or backend.is_tracing():
        return layer(*inputs)
    if _is_eager_block(layer) and (fused_forward := select_fused_forward(layer, inputs[0])):
        return fused_forward(*inputs, with_cp=True)
    weights: dict[str, Tensor] = dict(layer.named_parameters())

    def call_layer(*inputs: Tensor) -> Tensor:
        if all(parameter is weights.get(name) for name, parameter in layer.named_parameters()):
            return layer(*inputs)
        # The forward pass ran inside a `functional_call`, which has since restored the weights.
        return torch.func.functional_call(layer, weights, inputs)

    return torch.utils.checkpoint.checkpoint(call_layer, *inputs, use_reentrant=False)

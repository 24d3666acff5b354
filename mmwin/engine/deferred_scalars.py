"""Read the losses of many iterations from the device at once, when something needs their values."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from mmengine.logging import HistoryBuffer, MessageHub
from mmengine.optim import OptimWrapperDict
from mmengine.runner import Runner
from torch import Tensor


class ScalarQueue:
    """One-element tensors on an accelerator, each with a callback that takes its value."""

    def __init__(self) -> None:
        self.entries: list[tuple[Tensor, Callable[[float], None]]] = []
        self.keys: set[str] = set()

    def append(self, key: str, value: Any, callback: Callable[[float], None]) -> None:
        """Call `callback(value)` now if that needs no synchronization, or else in `flush`.

        The callbacks of one `key` run in order.
        """
        if is_deferrable(value):
            # Its owner may overwrite the tensor before it is read.
            self.entries.append((value.detach().reshape(1).clone(), callback))
            self.keys.add(key)
        else:
            self.flush_key(key)
            callback(value.item() if isinstance(value, Tensor) else value)

    def flush(self) -> None:
        """Download all values, with one synchronization, and run their callbacks."""
        entries, self.entries, self.keys = self.entries, [], set()
        if entries:
            device = entries[0][0].device
            values = torch.cat([tensor.to(device) for tensor, _ in entries]).tolist()
            for (_, callback), value in zip(entries, values, strict=True):
                callback(value)

    def flush_key(self, key: str) -> None:
        """Flush if a value of `key` is queued."""
        if key in self.keys:
            self.flush()


def is_deferrable(value: Any) -> bool:
    """Return whether `value` is a floating-point scalar that only a synchronization can read."""
    return (
        isinstance(value, Tensor)
        and not value.is_cpu
        and value.is_floating_point()
        and value.numel() == 1
    )


class _DeferringMessageHub(MessageHub):
    """Queues each scalar that is on the device, and flushes before any reader sees the history."""

    scalar_queue: ScalarQueue

    def update_scalar(self, key: str, value: Any, count: int = 1, resumed: bool = True) -> None:
        record = partial(MessageHub.update_scalar, self, key, count=count, resumed=resumed)
        self.scalar_queue.append(key, value, record)

    def get_scalar(self, key: str) -> HistoryBuffer:
        self.scalar_queue.flush_key(key)  # The timer reads its own key in every iteration.
        return self._log_scalars[key] if key in self._log_scalars else super().get_scalar(key)

    @property
    def log_scalars(self) -> OrderedDict:
        self.scalar_queue.flush()
        return self._log_scalars

    def state_dict(self) -> dict:
        """Flush first. Every checkpoint includes this state, so none precedes a queued check."""
        self.scalar_queue.flush()
        return super().state_dict()


@contextmanager
def defer_scalars(runner: Runner, queue: ScalarQueue) -> Iterator[None]:
    """Within this context, the runner's logged scalars and gradient norms go through `queue`."""
    message_hub, wrapper = runner.message_hub, runner.optim_wrapper
    wrappers = wrapper.values() if isinstance(wrapper, OptimWrapperDict) else [wrapper]
    clip_functions = {w: w.clip_func for w in wrappers if hasattr(w, "clip_func")}
    message_hub.scalar_queue, message_hub.__class__ = queue, _DeferringMessageHub
    for wrapper, clip_function in clip_functions.items():
        wrapper.clip_func = partial(_clip_and_log, wrapper, clip_function)
    try:
        yield
    finally:
        message_hub.__class__ = MessageHub
        del message_hub.scalar_queue
        for wrapper, clip_function in clip_functions.items():
            wrapper.clip_func = clip_function


def _clip_and_log(
    wrapper: Any, clip_function: Callable[..., Any], *args: Any, **kwargs: Any
) -> None:
    """Log the gradient norm here. MMEngine would convert a returned one to `float`."""
    if (norm := clip_function(*args, **kwargs)) is not None:
        wrapper.message_hub.update_scalar(f"train/{wrapper.grad_name}", norm)

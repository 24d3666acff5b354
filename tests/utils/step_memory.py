"""Measure the memory that one step of a workload allocates."""

from itertools import accumulate
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from mmwin.experiments.timing import list_profiler_events
from tests.utils.workloads import FULL_MODEL_CONFIGS, Step

MIB = 2**20


def measure_step_memory(step: Step) -> dict[str, int]:
    """Return the MiB of `step`: "peak" and, for a backbone in training, "saved" for backward."""
    device = step.device
    if step.optimizer:  # Allocate its state first, so that it is not counted.
        for parameter in step.model.parameters():
            parameter.grad = torch.zeros_like(parameter)
        step.optimizer.step()
        step.model.zero_grad()
    forward_bytes = {}

    def after_forward(outputs: Any) -> None:
        if step.workload.train:
            forward_bytes["outputs"] = sum(out.nbytes for out in outputs)
            forward_bytes["held"] = torch.cuda.memory_allocated() if device.type == "cuda" else 0
        with record_function("after forward"):
            pass

    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step(after_forward)
        peak, held = (
            torch.cuda.max_memory_allocated() - before,
            forward_bytes.get("held", 0) - before,
        )
    else:
        with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
            step(after_forward)
        events = list_profiler_events(profiler)
        allocated = list(accumulate(e.nbytes() if e.name() == "[memory]" else 0 for e in events))
        peak, held = max(allocated), allocated[[e.name() for e in events].index("after forward")]

    usage = {"peak": round(peak / MIB)}
    if step.workload.train and step.workload.model not in FULL_MODEL_CONFIGS:
        usage["saved"] = round((held - forward_bytes["outputs"]) / MIB)
    return usage

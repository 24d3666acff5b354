"""Profile the kernels of a training step."""

from pathlib import Path

import torch

from mmwin.experiments.timing import time_call
from tests.utils.workloads import Step, Workload

WARMUP_COUNT, STEP_COUNT = 2, 3


def save_kernel_profile(workload: Workload, device: torch.device, stem: Path) -> list[str]:
    """Write `stem`.txt, a table by kernel, and `stem`.trace.json.gz. Return the table's top."""
    step, is_gpu = (
        Step(workload, workload.build_implementations()["mmwin"], device),
        device.type == "cuda",
    )
    for _ in range(WARMUP_COUNT if is_gpu else 0):
        time_call(step, device)
    with torch.profiler.profile() as profile:
        for _ in range(STEP_COUNT if is_gpu else 1):
            time_call(step, device)
    profile.export_chrome_trace(f"{stem}.trace.json.gz")
    sort_key = "self_cuda_time_total" if is_gpu else "self_cpu_time_total"
    averages = profile.key_averages()
    table = averages.table(sort_by=sort_key, row_limit=100, max_name_column_width=120)
    Path(f"{stem}.txt").write_text(table, encoding="utf-8")
    return averages.table(sort_by=sort_key, row_limit=10).splitlines()
